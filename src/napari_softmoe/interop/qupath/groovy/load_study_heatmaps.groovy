// Loads a study's heatmaps into every image of the open project that has one, and saves those images.
SoftMoE.guarded { File scratch ->
    def project = QP.getProject()
    if (project == null) {
        throw new IOException('No project is open. Open the one that holds the slides.')
    }
    File folder = FileChoosers.promptForDirectory('A study, one of its heatmap folders, or a round', null)
    if (folder == null) {
        return
    }
    List entries = []
    List shown = []
    List said = []
    project.getImageList().each { entry ->
        try {
            SoftMoE.slidePath(entry.getURIs())
            def server = entry.getServerBuilder().build()
            shown << SoftMoE.shown(server)
            entries << entry
            server.close()
        } catch (Exception problem) {
            said << "${entry.getImageName()} was left out: ${problem.getMessage()}"
        }
    }
    File paths = new File(scratch, 'slides.txt')
    paths.write(entries.collect { SoftMoE.slidePath(it.getURIs()) }.join('\n'), 'UTF-8')
    File views = new File(scratch, 'shown.txt')
    views.write(shown.join('\n'), 'UTF-8')
    said += SoftMoE.run(['qupath', 'heatmaps', folder, "--slides=$paths", "--shown=$views", "--out=$scratch"]) { println it }
    entries.eachWithIndex { entry, int line ->
        File result = new File(scratch, "${line}.geojson")
        if (result.exists()) {
            // The open image may hold changes that are not saved yet.
            boolean open = entry.is(QP.getProjectEntry())
            def image = open ? QP.getCurrentImageData() : entry.readImageData()
            SoftMoE.load(image, result)
            entry.saveImageData(image)
            if (!open) {
                image.getServer().close()
            }
        }
    }
    Dialogs.showMessageDialog(SoftMoE.TITLE, said.join('\n'))
}
