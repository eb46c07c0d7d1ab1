package tarn.flink;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.util.List;
import org.apache.flink.table.api.TableException;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;

/** The calls of flink/native/jni.cc. A handle is an address, and text is UTF-8. */
final class Native {
  static final byte NULL = 0;
  static final byte INTEGER = 1;
  static final byte REAL = 2;
  static final byte BYTES = 3;

  /** What {@link #get} returns if it would have to wait. */
  static final int PENDING = -1;

  /** What {@link #statistic} gives, by its index. */
  static final List<String> STATISTICS =
      List.of("snapshot", "snapshotLag", "refreshAgeMs", "coldReads", "mappedBytes");

  private Native() {}

  static native long openTable(byte[] path, byte[] cacheDirectory, byte[] token);

  static native void closeTable(long table);

  /** The table's columns, for {@link #rowType}. With an empty {@code at}, the current ones. */
  static native byte[] tableType(long table, byte[] at);

  static native byte[] keyType(long table);

  static native long openLookup(
      long table,
      byte[][] columns,
      byte[][] by,
      byte[] at,
      boolean fullCache,
      long refreshMs,
      long cacheBytes,
      long memoryBytes,
      int share,
      int shares);

  static native void closeLookup(long lookup);

  static native byte[] lookupType(long lookup);

  static native long statistic(long lookup, int which);

  static native long openSession();

  static native void closeSession(long session);

  /** The session's buffer, grown to at least {@code size}. Earlier ones must not be used again. */
  static native ByteBuffer buffer(long session, long size);

  /**
   * Replaces the keys in the buffer with their rows, and returns the size of those. If that is more
   * than the buffer held, it has moved.
   */
  static native int get(long session, long lookup, int keySize, int keys, boolean wait);

  /** The columns of the session's last answer. */
  static native byte[] rowsType(long session);

  static native int shareOf(long session, long lookup, int keySize, int shares);

  /** Called from the native side. */
  static void fail(byte[] message) {
    throw new TableException("Tarn: " + new String(message, UTF_8));
  }

  static byte[] utf8(String text) {
    return text.getBytes(UTF_8);
  }

  static byte[][] utf8(List<String> texts) {
    return texts.stream().map(Native::utf8).toArray(byte[][]::new);
  }

  static RowType rowType(byte[] sql) {
    return (RowType) LogicalTypeParser.parse(new String(sql, UTF_8), Native.class.getClassLoader());
  }
}
