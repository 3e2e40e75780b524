package dev.torchscope;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Locale;

/** Text on its way to Rust, to a log or to a reader. */
final class Text {
  private Text() {}

  static byte[] utf8(String text) {
    for (int i = 0; i < text.length(); i++) {
      if (Character.isSurrogate(text.charAt(i))
          && !Character.isSupplementaryCodePoint(text.codePointAt(i++))) {
        throw new IllegalArgumentException(
            "The string has half of a surrogate pair at index "
                + (i - 1)
                + ", which is not Unicode.");
      }
    }
    return text.getBytes(UTF_8);
  }

  /** Keeps the user's text from forging a line of a log or a table. */
  static String oneLine(String text) {
    return text.replace("\n", "\\n").replaceAll("[\\p{Cc}\\p{Zl}\\p{Zp}]", "\ufffd");
  }

  static String quoted(String text) {
    return '"' + oneLine(text) + '"';
  }

  static void log(System.Logger.Level level, String message) {
    System.getLogger("dev.torchscope").log(level, oneLine(message));
  }

  static String size(long bytes) {
    int unit = Math.min((63 - Long.numberOfLeadingZeros(Math.max(bytes, 1))) / 10, 3);
    return unit == 0
        ? bytes + " B"
        : String.format(
            Locale.ROOT, "%.1f %ciB", bytes / (double) (1L << (10 * unit)), " KMG".charAt(unit));
  }
}
