package tarn.flink;

import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getPrecision;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getScale;

import java.lang.reflect.Array;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.flink.core.memory.MemorySegment;
import org.apache.flink.core.memory.MemorySegmentFactory;
import org.apache.flink.table.api.TableException;
import org.apache.flink.table.data.DecimalData;
import org.apache.flink.table.data.GenericArrayData;
import org.apache.flink.table.data.GenericMapData;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.data.StringData;
import org.apache.flink.table.data.TimestampData;
import org.apache.flink.table.data.binary.BinaryStringData;
import org.apache.flink.table.types.logical.IntType;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.utils.LogicalTypeUtils;

/** Converts values between a stored type and the declared type that fits it. Immutable. */
final class Column {
  private static final int NANOS_PER_MILLI = 1_000_000;

  /** An answer in the format of jni.cc, and the place reached in it. Strings go on viewing it. */
  static final class Reader {
    private final byte[] bytes;
    private final MemorySegment memory;
    private final MemorySegment[] segments;
    private int position;

    Reader(byte[] bytes) {
      this.bytes = bytes;
      memory = MemorySegmentFactory.wrap(bytes);
      segments = new MemorySegment[] {memory};
    }

    int nextInt() {
      return memory.getInt(skip(Integer.BYTES));
    }

    long nextLong() {
      return memory.getLong(skip(Long.BYTES));
    }

    private int skip(int size) {
      position += size;
      return position - size;
    }
  }

  private final String name;
  private final LogicalType declared;
  private final LogicalTypeRoot root;
  private final LogicalType stored;
  private final Column[] children;

  /** Of a stored timestamp. */
  private final int unitsPerMilli;

  Column(String name, LogicalType declared, LogicalType stored) {
    this.name = name;
    this.declared = declared;
    this.stored = stored;
    root = declared.getTypeRoot();
    int count = declared.getChildren().size();
    children = new Column[root == LogicalTypeRoot.MULTISET ? 2 : count];
    for (int i = 0; i < count; i++) {
      children[i] = new Column(name, declared.getChildren().get(i), stored.getChildren().get(i));
    }
    if (root == LogicalTypeRoot.MULTISET) {
      children[1] = new Column(name, new IntType(), new IntType());
    }
    boolean isTimestamp =
        stored.isAnyOf(
            LogicalTypeRoot.TIMESTAMP_WITHOUT_TIME_ZONE,
            LogicalTypeRoot.TIMESTAMP_WITH_LOCAL_TIME_ZONE);
    int digits = isTimestamp ? getPrecision(stored) : 0;
    unitsPerMilli = digits <= 3 ? 1 : digits <= 6 ? 1_000 : NANOS_PER_MILLI;
  }

  boolean isStoredAs(Column other) {
    return stored.equals(other.stored);
  }

  static GenericRowData readRow(Column[] columns, Reader in) {
    GenericRowData row = new GenericRowData(columns.length);
    for (int i = 0; i < columns.length; i++) {
      row.setField(i, columns[i].read(in));
    }
    return row;
  }

  private Object read(Reader in) {
    if (in.bytes[in.skip(1)] == Native.NULL) {
      if (!declared.isNullable()) {
        throw new TableException("Column `" + name + "` is declared NOT NULL, but holds a null.");
      }
      return null;
    }
    switch (root) {
      case BIGINT:
        return in.nextLong();
      case INTEGER:
      case DATE:
      case TIME_WITHOUT_TIME_ZONE:
        return (int) in.nextLong();
      case DOUBLE:
        return Double.longBitsToDouble(in.nextLong());
      case CHAR:
      case VARCHAR:
        int size = in.nextInt();
        return BinaryStringData.fromAddress(in.segments, in.skip(size), size);
      default:
        return readRare(in);
    }
  }

  /** Apart, so that {@link #read} is small enough to be inlined. */
  private Object readRare(Reader in) {
    switch (root) {
      case BOOLEAN:
        return in.nextLong() != 0;
      case TINYINT:
        return (byte) in.nextLong();
      case SMALLINT:
        return (short) in.nextLong();
      case FLOAT:
        return (float) Double.longBitsToDouble(in.nextLong());
      case BINARY:
      case VARBINARY:
        return readBytes(in);
      case DECIMAL:
        return readDecimal(in);
      case TIMESTAMP_WITHOUT_TIME_ZONE:
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        long units = in.nextLong();
        int nanos = Math.floorMod(units, unitsPerMilli) * (NANOS_PER_MILLI / unitsPerMilli);
        return TimestampData.fromEpochMillis(Math.floorDiv(units, unitsPerMilli), nanos);
      case ARRAY:
        // Flink casts the array itself to that of the elements' class.
        Class<?> element = LogicalTypeUtils.toInternalConversionClass(children[0].declared);
        Object[] elements = (Object[]) Array.newInstance(element, in.nextInt());
        Arrays.setAll(elements, i -> children[0].read(in));
        return new GenericArrayData(elements);
      case MAP:
      case MULTISET:
        Map<Object, Object> entries = new LinkedHashMap<>();
        for (int left = in.nextInt(); left > 0; left -= 2) {
          entries.put(children[0].read(in), children[1].read(in));
        }
        return new GenericMapData(entries);
      case ROW:
        in.nextInt();
        return readRow(children, in);
      default:
        throw new TableException("Column `" + name + "` has the unknown type " + declared + ".");
    }
  }

  private static byte[] readBytes(Reader in) {
    int size = in.nextInt();
    int start = in.skip(size);
    return Arrays.copyOfRange(in.bytes, start, start + size);
  }

  private DecimalData readDecimal(Reader in) {
    in.nextInt();
    long low = in.nextLong();
    long high = in.nextLong();
    BigDecimal value =
        high == low >> 63
            ? BigDecimal.valueOf(low, getScale(stored))
            : new BigDecimal(
                BigInteger.valueOf(high + (low >>> 63)).shiftLeft(64).add(BigInteger.valueOf(low)),
                getScale(stored));
    return DecimalData.fromBigDecimal(value, getPrecision(declared), getScale(declared));
  }

  /** Writes a part of a key, unless it returns false: then no stored value equals it. */
  boolean write(Object value, Session out) {
    if (value instanceof Long || value instanceof Integer) {
      out.putNumber(Native.INTEGER, ((Number) value).longValue());
    } else if (value instanceof StringData) {
      out.putBytes(((StringData) value).toBytes());
    } else {
      return value != null && writeRare(value, out);
    }
    return true;
  }

  private boolean writeRare(Object value, Session out) {
    if (value instanceof byte[]) {
      out.putBytes((byte[]) value);
    } else if (value instanceof Boolean) {
      out.putNumber(Native.INTEGER, (Boolean) value ? 1 : 0);
    } else if (value instanceof Float || value instanceof Double) {
      double real = ((Number) value).doubleValue();
      if (stored.is(LogicalTypeRoot.FLOAT) && Double.compare((float) real, real) != 0) {
        return false;
      }
      out.putNumber(Native.REAL, Double.doubleToLongBits(real));
    } else if (value instanceof DecimalData) {
      BigDecimal decimal = ((DecimalData) value).toBigDecimal().stripTrailingZeros();
      if (decimal.scale() > getScale(stored)) {
        return false;
      }
      out.putBytes(Native.utf8(decimal.toPlainString()));
    } else if (value instanceof TimestampData) {
      return writeTimestamp((TimestampData) value, out);
    } else {
      out.putNumber(Native.INTEGER, ((Number) value).longValue());
    }
    return true;
  }

  private boolean writeTimestamp(TimestampData time, Session out) {
    int nanosPerUnit = NANOS_PER_MILLI / unitsPerMilli;
    long units = time.getMillisecond() * unitsPerMilli + time.getNanoOfMillisecond() / nanosPerUnit;
    boolean overflowed = Math.floorDiv(units, unitsPerMilli) != time.getMillisecond();
    if (overflowed || time.getNanoOfMillisecond() % nanosPerUnit != 0) {
      return false;
    }
    out.putNumber(Native.INTEGER, units);
    return true;
  }
}
