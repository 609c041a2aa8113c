"""From a label table and a folder of slides to a cohort."""
