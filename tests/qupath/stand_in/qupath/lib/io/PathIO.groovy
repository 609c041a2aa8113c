package qupath.lib.io

import groovy.json.JsonSlurper
import qupath.lib.scripting.QP

class PathIO {
    static List readObjects(File file) { new JsonSlurper().parse(file, 'UTF-8').features.collect { QP.object(it) } }
}
