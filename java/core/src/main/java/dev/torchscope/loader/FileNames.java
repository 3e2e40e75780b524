package dev.torchscope.loader;

import java.nio.charset.Charset;
import java.nio.file.Path;

/** The bytes by which the operating system knows a path. */
public final class FileNames {
  private static final Charset CHARSET = Charset.forName(System.getProperty("sun.jnu.encoding"));

  private FileNames() {}

  public static byte[] encode(Path path) {
    return path.toAbsolutePath().toString().getBytes(CHARSET);
  }

  static Path decode(byte[] bytes) {
    return Path.of(new String(bytes, CHARSET));
  }
}
