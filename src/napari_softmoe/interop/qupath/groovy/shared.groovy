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
    static final String MARK = 'napari-softmoe'
    static final String AS_LOADED = 'napari-softmoe as loaded'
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
                } else if (!line.startsWith('@error ')) {  // it repeats the line before it, as JSON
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
            throw new IOException("The image ${uris.join(', ')} is not one file on a disk. Open the slide file itself.")
        }
        return path.toString()
    }

    /** Describes an image for --shown. A rotated or cropped entry has the same URI as the plain image. */
    static String shown(def server) {
        def builder = server.getBuilder()
        // Generating a pyramid moves nothing.
        while (builder?.getClass()?.getSimpleName() == 'PyramidGeneratingServerBuilder' && builder.hasProperty('builder')) {
            builder = builder.builder
        }
        List parts = [builder?.getClass()?.getSimpleName() ?: 'Generated', server.getWidth(), server.getHeight()]
        // The OpenSlide server crops to the scanned area, and keeps that area's corner.
        if (server.hasProperty('boundsX') && server.hasProperty('boundsY')) {
            parts += [server.boundsX, server.boundsY]
        }
        return parts.join(',')
    }

    /** Tells what began as our output. Duplicating an object copies this mark, so it may be someone's work by now. */
    static boolean cameFromUs(def object) {
        return object.getMetadata().containsKey(MARK)
    }

    /** Sums up all that a person can change about an annotation. A duplicate has another id. */
    static String state(def annotation) {
        def roi = annotation.getROI()
        List shape = [roi.getArea(), roi.getCentroidX(), roi.getCentroidY()].collect { Math.round(it as double) }
        List about = [annotation.getID(), annotation.getName(), annotation.getPathClass(), annotation.getDescription()]
        return (about + shape).join('|')
    }

    /** Tells an object that we added, and that nobody has changed, classed or duplicated. */
    static boolean isUntouched(def object) {
        if (!cameFromUs(object)) {
            return false
        }
        if (!object.isAnnotation()) {
            return object.getPathClass() == null || hasOurClass(object)
        }
        String asLoaded = object.getMetadata().get(AS_LOADED)
        if (asLoaded != null) {
            return asLoaded == state(object)
        }
        // It was imported by hand. It came locked, and must be unlocked to be edited.
        return object.isLocked() && hasOurClass(object)
    }

    static boolean hasOurClass(def object) {
        return "${object.getPathClass()}".startsWith('Model: ')
    }

    /** Puts the objects of a file in place of those that we added before. Whatever a person made or changed stays. */
    static void load(def image, File file) {
        def objects = PathIO.readObjects(file)
        objects.findAll { it.isAnnotation() }.each { it.getMetadata().put(AS_LOADED, state(it)) }
        def hierarchy = image.getHierarchy()
        hierarchy.removeObjects(hierarchy.getAllObjects(false).findAll { isUntouched(it) }, true)
        hierarchy.addObjects(objects)
    }
}
