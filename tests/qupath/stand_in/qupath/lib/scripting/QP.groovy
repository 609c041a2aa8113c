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
        new Expando(feature: feature, getMetadata: { -> about.metadata ?: [:] }, isAnnotation: { -> about.objectType == 'annotation' })
    }

    static def entry(Map image) {
        List objects = image.objects.collect { object(it) }
        List uris = [new URI(image.uri)]
        def calibration = new Expando(hasPixelSizeMicrons: { -> true }, getAveragedPixelSizeMicrons: { -> image.mpp })
        def server = new Expando(getURIs: { -> uris }, getPixelCalibration: { -> calibration }, close: { -> })
        def hierarchy = new Expando(
            getAllObjects: { boolean withRoot -> new ArrayList(objects) },
            removeObjects: { Collection gone, boolean keepChildren -> objects.removeAll { one -> gone.any { it.is(one) } } },
            addObjects: { Collection added -> objects.addAll(added) })
        def data = new Expando(getServer: { -> server }, getHierarchy: { -> hierarchy })
        new Expando(objects: objects, getURIs: { -> uris }, readImageData: { -> data }, saveImageData: { seen.saved << image.uri })
    }

    static def getProject() { new Expando(getImageList: { -> entries }) }

    static def getProjectEntry() { entries[0] }

    static def getCurrentImageData() { entries[0]?.readImageData() }

    static Collection getSelectedObjects() { scene.select ? entries[0].objects : [] }

    static void exportObjectsToGeoJson(Collection objects, String path, String option) {
        new File(path).write(JsonOutput.toJson([type: 'FeatureCollection', features: objects*.feature]), 'UTF-8')
    }
}
