package qupath.fx.dialogs

import qupath.lib.scripting.QP

class FileChoosers {
    static File promptForDirectory(String title, File initial) { QP.scene.folder ? new File(QP.scene.folder) : null }
}
