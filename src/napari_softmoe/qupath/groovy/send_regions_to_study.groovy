// Sends the annotations of the open image to a study. Class them as Tumor, Ignore* or Reviewed.
SoftMoE.guarded { File scratch ->
    def image = SoftMoE.openImage()
    File study = FileChoosers.promptForDirectory('The study', null)
    String rater = study == null ? null : Dialogs.showInputDialog(SoftMoE.TITLE, 'Your name', '')
    def states = ['All tumour is drawn': 'done', 'There is no tumour': 'no_tumor', 'Not finished yet': 'draft']
    String state = rater == null ? null : Dialogs.showChoiceDialog(SoftMoE.TITLE, 'This slide', states.keySet() as String[], 'All tumour is drawn')
    if (state == null) {
        return
    }
    def objects = image.getHierarchy().getAllObjects(false)
    File regions = new File(scratch, 'regions.geojson')
    QP.exportObjectsToGeoJson(objects.findAll { it.isAnnotation() && !SoftMoE.isOurs(it) }, regions.getPath(), 'FEATURE_COLLECTION')
    def arguments = ['qupath', 'send', study, SoftMoE.slidePath(image.getServer().getURIs()), regions, "--rater=$rater", "--status=${states[state]}"]
    if (objects.any { SoftMoE.isOurs(it) }) {
        arguments << '--heatmap-seen'
    }
    Dialogs.showMessageDialog(SoftMoE.TITLE, SoftMoE.run(arguments) { println it }.join('\n'))
}
