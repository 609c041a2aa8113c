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
  - Look at a slide: scoring.md
  - Make the model your lab's: train.md
  - Grade heatmaps: pathologist.md
  - Draw lesions: annotator.md
  - Measures: measures.md
  - Grade in a browser: browser.md
  - Teach the model: teach.md
  - Studies: researcher.md
  - Published models: models.md
  - The report: report.md
  - QuPath: qupath.md
  - Troubleshooting: help.md
  - Slides and quality: slides.md
  - Region files and masks: regions.md
  - Import heatmaps: import.md
  - Recipes: recipes.md
  - Pathology encoders: trunks.md
  - Features: features.md
  - Clusters and GPUs: cluster.md
  - Method: method.md
  - Measured results: results.md
  - Limits and promises: limits.md
  - Commands: commands.md
  - Python: python.md
  - Stored formats: formats.md
  - Architecture: architecture.md
