package tarn.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Locale;
import org.apache.flink.table.api.TableException;
import org.apache.flink.util.FileUtils;

/**
 * Loads the libraries in the jar, by way of a private folder that is removed at once.
 *
 * <p>Each job has its own class loader, and the JVM gives a library to one only. So each gets its
 * own copy of the small JNI library. Tarn itself is loaded once in a process, and stays.
 */
final class NativeLibrary {
  private static final String JNI = "libtarn_jni.so";
  private static final String PLATFORM =
      System.getProperty("os.name").toLowerCase(Locale.ROOT)
          + "-"
          + System.getProperty("os.arch").replace("amd64", "x86_64");

  private static boolean loaded;

  private NativeLibrary() {}

  static synchronized void load() {
    if (loaded) {
      return;
    }
    try {
      loadThrough(Files.createTempDirectory("tarn-"));
    } catch (IOException | UnsatisfiedLinkError error) {
      throw new TableException(
          "Tarn cannot load its native library. It needs glibc 2.28 or later, and room for programs"
              + " in java.io.tmpdir, which is "
              + System.getProperty("java.io.tmpdir"),
          error);
    }
    loaded = true;
  }

  private static void loadThrough(Path folder) throws IOException {
    String library = folder.resolve(JNI).toAbsolutePath().toString();
    try {
      unpack(JNI, folder);
      try {
        System.load(library);
      } catch (UnsatisfiedLinkError firstInThisProcess) {
        try (InputStream list = resource("files")) {
          for (String name : new String(list.readAllBytes(), UTF_8).split("\n")) {
            if (!name.equals(JNI)) {
              unpack(name, folder);
            }
          }
        }
        System.load(library);
      }
    } finally {
      FileUtils.deleteDirectory(folder.toFile());
    }
  }

  private static void unpack(String name, Path folder) throws IOException {
    try (InputStream content = resource(name)) {
      Files.copy(content, folder.resolve(name));
    }
  }

  private static InputStream resource(String name) {
    InputStream content = Native.class.getResourceAsStream("native/" + PLATFORM + "/" + name);
    if (content == null) {
      throw new TableException("Tarn's jar has no " + name + " for " + PLATFORM + ".");
    }
    return content;
  }
}
