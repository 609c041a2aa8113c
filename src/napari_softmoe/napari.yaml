name: napari-softmoe
display_name: Soft MoE pathology
categories: [Annotation, Dataset, IO, Measurement, Segmentation, Visualization]
icon: napari_softmoe:icon.svg
contributions:
  commands:
    - {id: napari-softmoe.read, title: Open a slide or heatmap or regions, python_name: "napari_softmoe.plugin.reader:get_reader"}
    - {id: napari-softmoe.write_heatmap, title: Save a heatmap, python_name: "napari_softmoe.plugin.writers:write_heatmap"}
    - {id: napari-softmoe.write_shapes, title: Save regions, python_name: "napari_softmoe.plugin.writers:write_shapes"}
    - {id: napari-softmoe.practice_slide, title: Draw a practice slide, python_name: "napari_softmoe.plugin.samples:practice_slide"}
    - {id: napari-softmoe.cmu, title: Download a public slide, python_name: "napari_softmoe.plugin.samples:cmu_small_region"}
    - {id: napari-softmoe.score, title: Score a slide, python_name: "napari_softmoe.plugin.score.widget:ScoreWidget"}
    - {id: napari-softmoe.teach, title: Correct a heatmap with strokes, python_name: "napari_softmoe.plugin.teach.widget:TeachWidget"}
    - {id: napari-softmoe.study, title: Run a study, python_name: "napari_softmoe.plugin.study.widget:StudyWidget"}
    - {id: napari-softmoe.grade, title: Grade a heatmap, python_name: "napari_softmoe.plugin.grade.widget:GradeWidget"}
    - {id: napari-softmoe.annotate, title: Draw lesions, python_name: "napari_softmoe.plugin.draw.widget:AnnotateWidget"}
    - {id: napari-softmoe.overlap, title: Measure overlap, python_name: "napari_softmoe.plugin.draw.overlap:OverlapWidget"}
    - {id: napari-softmoe.experts, title: Show experts, python_name: "napari_softmoe.plugin.score.experts:ExpertsWidget"}
  readers:
    - command: napari-softmoe.read
      accepts_directories: true
      filename_patterns:
        ["*.svs", "*.ndpi", "*.scn", "*.tif", "*.tiff", "*.sdpc", "*.mrxs", "*.bif", "*.dcm", "*.zarr", "*.png", "*.jpg",
         "*.jpeg", "*.qptiff", "*.czi", "*.btf", "*.tf2", "*.tf8", "*.vms", "*.vmu", "*.svslide", "*.avs", "*.dicom",
         # Scanners' formats that do not open, so that the user is told why. Microscopes' are left to other plugins.
         "*.vsi", "*.isyntax", "*.i2syntax", "*.kfb", "*.kfbf", "*.mds", "*.mdsx", "*.tmap", "*.tron", "*.zyp", "*.ibl",
         "*.dyqx", "*.dmetrix", "*.csp", "*.vmic", "*.rts", "*.afi", "*.ndpis", "*.dzi", "*.szi", "*.zif",
         "*.geojson", "*.geojson.gz", "*.json", "*.json.gz", "*.xml", "*.annotations", "*.ndpa"]
  writers:
    - {command: napari-softmoe.write_heatmap, display_name: heatmap, layer_types: [image], filename_extensions: [.zarr, .geojson]}
    - {command: napari-softmoe.write_shapes, display_name: QuPath regions, layer_types: [shapes], filename_extensions: [.geojson]}
  sample_data:
    - {command: napari-softmoe.practice_slide, key: practice, display_name: Practice slide (synthetic)}
    - {command: napari-softmoe.cmu, key: cmu, display_name: CMU-1-Small-Region (downloads 2 MB from OpenSlide)}
  widgets:  # As tabs, since a small screen has room for one.
    - {command: napari-softmoe.score, display_name: Score, tabify: true}
    - {command: napari-softmoe.teach, display_name: Teach, tabify: true}
    - {command: napari-softmoe.study, display_name: Study, tabify: true}
    - {command: napari-softmoe.grade, display_name: Grade, tabify: true}
    - {command: napari-softmoe.annotate, display_name: Annotate, tabify: true}
    - {command: napari-softmoe.overlap, display_name: Overlap, tabify: true}
    - {command: napari-softmoe.experts, display_name: Experts, tabify: true}
  menus:
    napari/layers/classify: [{command: napari-softmoe.score}, {command: napari-softmoe.teach}]
    napari/layers/annotate: [{command: napari-softmoe.annotate}, {command: napari-softmoe.grade}]
    napari/layers/measure: [{command: napari-softmoe.overlap}]
    napari/layers/visualize: [{command: napari-softmoe.experts}]
