package qupath.fx.dialogs

import qupath.lib.scripting.QP

class Dialogs {
    static void showErrorMessage(String title, String message) { QP.seen.errors << message }

    static boolean showMessageDialog(String title, String message) { QP.seen.messages << message }

    static String showInputDialog(String title, String message, String initial) { QP.scene.name }

    static <T> T showChoiceDialog(String title, String message, T[] choices, T initial) { choices[QP.scene.choice] }
}
