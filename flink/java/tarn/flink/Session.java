package tarn.flink;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;

/** The native buffer through which keys go in and rows come out. For one thread at a time. */
final class Session implements AutoCloseable {
  private static final int FIRST_SIZE = 2048;

  private long handle = Native.openSession();
  private ByteBuffer buffer;
  private int position;

  Session() {
    grow(FIRST_SIZE);
  }

  int position() {
    return position;
  }

  void rewind(int earlier) {
    position = earlier;
  }

  void putNumber(byte form, long bits) {
    int at = claim(1 + Long.BYTES);
    buffer.put(at, form).putLong(at + 1, bits);
  }

  void putBytes(byte[] bytes) {
    int at = claim(1 + Integer.BYTES + bytes.length);
    buffer.position(at).put(Native.BYTES).putInt(bytes.length).put(bytes);
  }

  /** Looks up the keys that were put. Null if that needs storage and it must not wait. */
  Column.Reader get(SharedLookup lookup, int keySize, int keys, boolean wait) {
    position = 0;
    int size = Native.get(handle, lookup.handle(), keySize, keys, wait);
    if (size == Native.PENDING) {
      return null;
    }
    if (size > buffer.capacity()) {
      grow(size);
    }
    byte[] answer = new byte[size];
    buffer.position(0).get(answer);
    return new Column.Reader(answer);
  }

  /** The columns of the last answer. */
  byte[] rowsType() {
    return Native.rowsType(handle);
  }

  /** Which share has the key that was put. */
  int shareOf(SharedLookup lookup, int keySize, int shares) {
    position = 0;
    return Native.shareOf(handle, lookup.handle(), keySize, shares);
  }

  @Override
  public void close() {
    buffer = null;
    Native.closeSession(handle);
    handle = 0;
  }

  private int claim(int size) {
    if (size > buffer.capacity() - position) {
      grow((long) position + size);
    }
    position += size;
    return position - size;
  }

  private void grow(long size) {
    buffer = Native.buffer(handle, size).order(ByteOrder.nativeOrder());
  }
}
