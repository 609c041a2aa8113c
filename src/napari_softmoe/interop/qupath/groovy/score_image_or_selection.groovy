// Scores the open image, or only the selected annotations. Then see Measure > Show measurement maps.
def model = 'starter'  // or the folder of a trained model

SoftMoE.guarded { File scratch ->
    def image = SoftMoE.openImage()
    File result = new File(scratch, 'heatmap.geojson')
    def arguments = ['qupath', 'score', SoftMoE.slidePath(image.getServer().getURIs()), "--model=$model", "--out=$result"]
    arguments << "--shown=${SoftMoE.shown(image.getServer())}"
    def calibration = image.getServer().getPixelCalibration()
    if (calibration.hasPixelSizeMicrons()) {
        arguments << "--mpp=${calibration.getAveragedPixelSizeMicrons()}"
    }
    def selected = QP.getSelectedObjects().findAll { it.isAnnotation() && !SoftMoE.isUntouched(it) }
    if (selected) {
        File region = new File(scratch, 'selection.geojson')
        QP.exportObjectsToGeoJson(selected, region.getPath(), 'FEATURE_COLLECTION')
        arguments << "--region=$region"
    }
    def said = SoftMoE.run(arguments) { println it }
    SoftMoE.load(image, result)
    Dialogs.showMessageDialog(SoftMoE.TITLE, said.join('\n'))
}
