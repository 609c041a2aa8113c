// Sends the annotations of the open image to a study. Class them as Tumor, Other, Ignore* or Reviewed.
SoftMoE.guarded { File scratch ->
    def image = SoftMoE.openImage()
    String slide = SoftMoE.slidePath(image.getServer().getURIs())
    def objects = image.getHierarchy().getAllObjects(false)
    def drawn = objects.findAll { it.isAnnotation() && !SoftMoE.isUntouched(it) }
    def unclassed = drawn.findAll { SoftMoE.cameFromUs(it) && (it.getPathClass() == null || SoftMoE.hasOurClass(it)) }
    if (unclassed) {
        String names = unclassed.collect { it.getName() ?: 'an annotation' }.join(', ')
        throw new IOException("On $slide, you changed or duplicated the model's $names. Class each as Tumor or Other, or delete it.")
    }
    File study = FileChoosers.promptForDirectory('The study', null)
    String rater = study == null ? null : Dialogs.showInputDialog(SoftMoE.TITLE, 'Your name', '')
    def states = ['All tumour is drawn': 'done', 'There is no tumour': 'no_tumor', 'Not finished yet': 'draft']
    String state = rater == null ? null : Dialogs.showChoiceDialog(SoftMoE.TITLE, 'This slide', states.keySet() as String[], 'All tumour is drawn')
    if (state == null) {
        return
    }
    File regions = new File(scratch, 'regions.geojson')
    QP.exportObjectsToGeoJson(drawn, regions.getPath(), 'FEATURE_COLLECTION')
    def arguments = ['qupath', 'send', study, slide, regions, "--rater=$rater", "--status=${states[state]}"]
    arguments << "--shown=${SoftMoE.shown(image.getServer())}"
    if (objects.any { SoftMoE.cameFromUs(it) }) {
        arguments << '--heatmap-seen'
    }
    if (drawn.any { SoftMoE.cameFromUs(it) }) {
        arguments << '--model-assisted'
    }
    Dialogs.showMessageDialog(SoftMoE.TITLE, SoftMoE.run(arguments) { println it }.join('\n'))
}
