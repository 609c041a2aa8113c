// napari-softmoe. Research use only; not a medical device.
// To cancel, choose Run > Kill running script. Progress appears below the script.
import java.nio.file.Files
import qupath.fx.dialogs.Dialogs
import qupath.fx.dialogs.FileChoosers
import qupath.lib.common.GeneralTools
import qupath.lib.io.PathIO
import qupath.lib.scripting.QP

class SoftMoE {
    static final String TITLE = 'napari-softmoe'
    // Where Python was when the scripts were copied. Copy them again if it moves.
    static final String PYTHON = PYTHON_PATH

    /** Runs a script's body with a scratch folder, and shows what went wrong as a dialog. */
    static void guarded(Closure body) {
        File scratch = Files.createTempDirectory('softmoe').toFile()
        try {
            body(scratch)
        } catch (IOException problem) {
            Dialogs.showErrorMessage(TITLE, problem.getMessage())
        } finally {
            scratch.deleteDir()
        }
    }

    /** Runs one command, as a list of arguments and never through a shell. Returns what it printed. */
    static List<String> run(List arguments, Closure progress) {
        ProcessBuilder builder = new ProcessBuilder(([PYTHON, '-m', 'napari_softmoe'] + arguments).collect { it.toString() })
        builder.environment().putAll([NAPARI_SOFTMOE_PROGRESS_LINES: '1', PYTHONIOENCODING: 'utf-8'])
        Process process = builder.redirectErrorStream(true).start()
        List<String> said = Collections.synchronizedList([])
        Thread reader = Thread.startDaemon {
            process.getInputStream().eachLine('UTF-8') { String line ->
                if (line.startsWith('@progress ')) {
                    progress(line.substring('@progress '.length()))
                } else {
                    said.add(line)
                }
            }
        }
        try {
            process.waitFor()
            reader.join()
        } finally {
            process.destroy()  // cancelling interrupts the wait
        }
        if (process.exitValue() != 0) {
            throw new IOException(said.join('\n'))
        }
        return said
    }

    static def openImage() {
        def image = QP.getCurrentImageData()
        if (image == null) {
            throw new IOException('No image is open. Open one, and run the script again.')
        }
        return image
    }

    static String slidePath(Collection<URI> uris) {
        def path = uris.size() == 1 ? GeneralTools.toPath(uris.first()) : null
        if (path == null) {
            throw new IOException('This image is not one file on a disk. Open the slide file itself.')
        }
        return path.toString()
    }

    static boolean isOurs(def object) {
        return object.getMetadata().containsKey('napari-softmoe')
    }

    /** Puts the objects of a file in place of those that we added before. The user's own stay. */
    static void load(def image, File file) {
        def objects = PathIO.readObjects(file)
        def hierarchy = image.getHierarchy()
        hierarchy.removeObjects(hierarchy.getAllObjects(false).findAll { isOurs(it) }, true)
        hierarchy.addObjects(objects)
    }
}
