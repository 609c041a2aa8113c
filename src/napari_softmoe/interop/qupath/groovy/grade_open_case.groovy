// Grades the heatmap on the open image into a round. The slide's name is in view, so the grade counts as unblinded.
SoftMoE.guarded { File scratch ->
    def image = SoftMoE.openImage()
    String shown = image.getHierarchy().getAllObjects(false).findResult { SoftMoE.isUntouched(it) ? it.getMetadata().get('heatmap') : null }
    if (shown == null) {
        throw new IOException("${SoftMoE.slidePath(image.getServer().getURIs())} shows no heatmap. Run 'Load study heatmaps' on the round's folder first.")
    }
    File round = FileChoosers.promptForDirectory('The round', null)
    String rater = round == null ? null : Dialogs.showInputDialog(SoftMoE.TITLE, 'Your name', '')
    String grade = rater == null ? null : Dialogs.showChoiceDialog(SoftMoE.TITLE, 'Grade', ['high', 'moderate', 'limited'] as String[], 'high')
    if (grade == null) {
        return
    }
    def arguments = ['qupath', 'grade', round, SoftMoE.slidePath(image.getServer().getURIs()), grade, "--rater=$rater", "--heatmap=$shown"]
    Dialogs.showMessageDialog(SoftMoE.TITLE, SoftMoE.run(arguments) { println it }.join('\n'))
}
