package tarn.flink;

import java.util.Arrays;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.types.logical.RowType;

/** Writes a join's keys and reads its rows, for one schema of the table. Immutable. */
final class Codec {
  /** That of the answers which this reads, or 0 before the first. */
  final long schemaId;

  private final int[] soughtParts;
  private final Column[] columns;
  private final Column[] keyColumns;

  /** Fails if the table has changed so that the declared columns no longer fit. */
  Codec(Join join, byte[] storedType, long schemaId) {
    RowType stored = Native.rowType(storedType);
    TypeCheck.check(join.columns, stored, join.settings.path, false);
    this.schemaId = schemaId;
    soughtParts = join.soughtParts;
    columns = new Column[stored.getFieldCount()];
    Arrays.setAll(
        columns,
        i ->
            new Column(
                stored.getFieldNames().get(i), join.columns.getTypeAt(i), stored.getTypeAt(i)));
    keyColumns = new Column[soughtParts.length];
    Arrays.setAll(keyColumns, i -> columns[join.columnOfPart[soughtParts[i]]]);
  }

  int keySize() {
    return keyColumns.length;
  }

  /** Appends a key to the session's, unless it returns false: then it can match nothing. */
  boolean writeKey(GenericRowData key, Session out) {
    int start = out.position();
    for (int i = 0; i < keyColumns.length; i++) {
      if (!keyColumns[i].write(key.getField(soughtParts[i]), out)) {
        out.rewind(start);
        return false;
      }
    }
    return true;
  }

  GenericRowData readRow(Column.Reader in) {
    return Column.readRow(columns, in);
  }

  boolean writesKeysAs(Codec other) {
    for (int i = 0; i < keyColumns.length; i++) {
      if (!keyColumns[i].isStoredAs(other.keyColumns[i])) {
        return false;
      }
    }
    return true;
  }
}
