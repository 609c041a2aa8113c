package qupath.lib.scripting

import groovy.json.JsonOutput
import groovy.json.JsonSlurper

/** Plays the scene in the file that SCENE names, and writes what happened to the file that SEEN names. */
class QP {
    static Map scene = new JsonSlurper().parse(new File(System.getenv('SCENE')), 'UTF-8')
    static Map seen = [errors: [], messages: [], saved: []]
    static List entries = scene.images.collect { entry(it) }

    static {
        Runtime.runtime.addShutdownHook(new Thread({
            seen.objects = entries.collect { it.objects*.feature }
            new File(System.getenv('SEEN')).write(JsonOutput.toJson(seen), 'UTF-8')
        }))
    }

    static def object(Map feature) {
        Map about = feature.get('properties')
        List points = feature.geometry.coordinates.flatten().collate(2)
        // Any figures that change with the outline will do.
        def roi = new Expando(getArea: { -> points.size() }, getCentroidX: { -> points*.first().sum() }, getCentroidY: { -> points*.last().sum() })
        new Expando(
            feature: feature,
            getMetadata: { -> about.metadata ?: [:] },
            isAnnotation: { -> about.objectType == 'annotation' },
            isLocked: { -> about.isLocked ?: false },
            getID: { -> feature.id },
            getName: { -> about.name },
            getDescription: { -> about.description },
            getPathClass: { -> about.classification?.name },
            getROI: { -> roi })
    }

    static class DefaultImageServerBuilder {}

    static class RotatedImageServerBuilder {}

    static class PyramidGeneratingServerBuilder {
        private def builder = new DefaultImageServerBuilder()
    }

    static class Server {
        Map image

        List getURIs() { [new URI(image.uri)] }

        int getWidth() { image.size[0] }

        int getHeight() { image.size[1] }

        def getBuilder() {
            [rotated: new RotatedImageServerBuilder(), pyramidize: new PyramidGeneratingServerBuilder()][image.builder] ?: new DefaultImageServerBuilder()
        }

        def getPixelCalibration() { new Expando(hasPixelSizeMicrons: { -> true }, getAveragedPixelSizeMicrons: { -> image.mpp }) }

        void close() {}
    }

    static class OpenslideImageServer extends Server {
        private int boundsX
        private int boundsY
    }

    static def entry(Map image) {
        List objects = image.objects.collect { object(it) }
        def server = image.corner ? new OpenslideImageServer(image: image, boundsX: image.corner[0], boundsY: image.corner[1]) : new Server(image: image)
        def hierarchy = new Expando(
            getAllObjects: { boolean withRoot -> new ArrayList(objects) },
            removeObjects: { Collection gone, boolean keepChildren -> objects.removeAll { one -> gone.any { it.is(one) } } },
            addObjects: { Collection added -> objects.addAll(added) })
        def data = new Expando(getServer: { -> server }, getHierarchy: { -> hierarchy })
        new Expando(
            objects: objects,
            getURIs: { -> server.getURIs() },
            getImageName: { -> image.uri },
            getServerBuilder: { -> new Expando(build: { -> server }) },
            readImageData: { -> data },
            saveImageData: { seen.saved << image.uri })
    }

    static def getProject() { new Expando(getImageList: { -> entries }) }

    static def getProjectEntry() { entries[0] }

    static def getCurrentImageData() { entries[0]?.readImageData() }

    static Collection getSelectedObjects() { scene.select ? entries[0].objects : [] }

    static void exportObjectsToGeoJson(Collection objects, String path, String option) {
        new File(path).write(JsonOutput.toJson([type: 'FeatureCollection', features: objects*.feature]), 'UTF-8')
    }
}
