package tarn.flink;

import java.io.Serializable;
import java.util.Arrays;
import java.util.List;
import java.util.Objects;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.connector.source.LookupTableSource.LookupContext;
import org.apache.flink.table.data.GenericRowData;
import org.apache.flink.table.types.logical.RowType;

/**
 * One lookup join: the columns that it returns, and how its keys are sought.
 *
 * <p>Flink's key is every column that the query holds equal to something. If that includes the
 * primary key, rows are sought by it alone and the rest is compared here, which needs no index.
 */
final class Join implements Serializable {
  private static final long serialVersionUID = 1;

  final Settings settings;
  final RowType columns;

  /** Whether each task is sent the keys of its own buckets only. */
  final boolean shuffled;

  /** For each part of Flink's key, its place in {@link #columns}. */
  final int[] columnOfPart;

  /** The parts that Tarn is given, in its order. */
  final int[] soughtParts;

  private final int[] comparedParts;
  private final boolean byPrimaryKey;

  Join(Settings settings, RowType columns, List<String> primaryKey, LookupContext context) {
    this.settings = settings;
    this.columns = columns;
    shuffled = context.preferCustomShuffle();
    columnOfPart = Arrays.stream(context.getKeys()).mapToInt(path -> path[0]).toArray();
    for (int[] path : context.getKeys()) {
      if (!columns.getTypeAt(path[0]).getChildren().isEmpty()) {
        throw new ValidationException(
            String.format(
                "Column `%s` is of a nested type, which a lookup join's key cannot be.",
                columns.getFieldNames().get(path[0])));
      }
    }
    List<String> names = keyNames();
    byPrimaryKey = !primaryKey.isEmpty() && names.containsAll(primaryKey);
    List<String> sought = byPrimaryKey ? primaryKey : names;
    soughtParts = sought.stream().mapToInt(names::indexOf).toArray();
    comparedParts =
        IntStream.range(0, names.size()).filter(i -> !sought.contains(names.get(i))).toArray();
  }

  /** As tarn_lookup_options has it: empty for the primary key. */
  List<String> by() {
    return byPrimaryKey ? List.of() : keyNames();
  }

  /** Whether a row that Tarn found for {@code key} equals it in the other parts too. */
  boolean matches(GenericRowData key, GenericRowData row) {
    for (int part : comparedParts) {
      Object value = row.getField(columnOfPart[part]);
      if (value == null || !equal(key.getField(part), value)) {
        return false;
      }
    }
    return true;
  }

  /** As Tarn compares the parts that it seeks: zero equals minus zero. */
  private static boolean equal(Object given, Object stored) {
    boolean isReal = given instanceof Double || given instanceof Float;
    return Objects.deepEquals(given, stored)
        || isReal && ((Number) given).doubleValue() == ((Number) stored).doubleValue();
  }

  private List<String> keyNames() {
    return Arrays.stream(columnOfPart)
        .mapToObj(columns.getFieldNames()::get)
        .collect(Collectors.toList());
  }
}
