site_name: napari-softmoe
site_description: See where a model finds cancer on a whole-slide image, and measure whether it is right.
copyright: Research use only; not a medical device.
theme:
  name: material
  font: false  # the manual loads nothing from other sites
  features: [content.code.copy]
exclude_docs: "*.py"
hooks: [docs/commands.py]
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [admonition, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options: {docstring_style: numpy, show_root_heading: true, show_root_full_path: false, show_source: false}
nav:
  - Start: index.md
  - Walk-throughs:
      - Look at a slide: look.md
      - Make the model your lab's: train.md
      - Have heatmaps graded: pathologist.md
      - Draw lesions and measure: annotator.md
  - Reference:
      - Keys and colours: controls.md
      - Scoring and verdicts: scoring.md
      - Measures: measures.md
      - Teach the model: teach.md
      - Studies: researcher.md
      - Grading in a browser: browser.md
      - The report: report.md
      - Published models: models.md
      - Pathology encoders: trunks.md
      - Slides and quality: slides.md
      - Troubleshooting: help.md
  - Other programs:
      - QuPath: qupath.md
      - Region files and masks: regions.md
      - Another tool's heatmaps: import.md
      - Features: features.md
  - Evidence:
      - Method: method.md
      - Measured results: results.md
      - Limits and promises: limits.md
  - For programmers:
      - Commands: commands.md
      - Python: python.md
      - Recipes: recipes.md
      - Clusters and GPUs: cluster.md
      - Stored formats: formats.md
      - Architecture: architecture.md
