package tarn.flink;

import static org.apache.flink.table.types.logical.LogicalTypeRoot.BIGINT;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.BINARY;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.CHAR;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.DOUBLE;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.FLOAT;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.INTEGER;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.SMALLINT;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.TINYINT;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.VARBINARY;
import static org.apache.flink.table.types.logical.LogicalTypeRoot.VARCHAR;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getFieldNames;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getLength;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getPrecision;
import static org.apache.flink.table.types.logical.utils.LogicalTypeChecks.getScale;

import java.util.List;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.types.logical.LogicalType;
import org.apache.flink.table.types.logical.LogicalTypeRoot;
import org.apache.flink.table.types.logical.RowType;

/** A declared type fits a stored one if it holds each of its values unchanged. */
final class TypeCheck {
  /** In each list, a type may be declared as a later one. */
  private static final List<List<LogicalTypeRoot>> WIDENINGS =
      List.of(
          List.of(TINYINT, SMALLINT, INTEGER, BIGINT),
          List.of(FLOAT, DOUBLE),
          List.of(CHAR, VARCHAR),
          List.of(BINARY, VARBINARY));

  private TypeCheck() {}

  /** A lookup calls all its columns nullable, so for those {@code knowsNulls} is false. */
  static void check(RowType declared, RowType stored, String path, boolean knowsNulls) {
    for (RowType.RowField column : declared.getFields()) {
      int index = stored.getFieldIndex(column.getName());
      if (index < 0) {
        throw new ValidationException(
            String.format(
                "Column `%s` is declared, but %s has only %s.",
                column.getName(), path, stored.getFieldNames()));
      }
      LogicalType type = stored.getTypeAt(index);
      if (!fits(column.getType(), type, knowsNulls)) {
        throw new ValidationException(
            String.format(
                "Column `%s` is declared as %s, but in %s it is %s. Declare that, or a wider type.",
                column.getName(), column.getType(), path, type));
      }
    }
  }

  private static boolean fits(LogicalType declared, LogicalType stored, boolean knowsNulls) {
    if (knowsNulls && stored.isNullable() && !declared.isNullable()) {
      return false;
    }
    if (!widens(stored.getTypeRoot(), declared.getTypeRoot())) {
      return false;
    }
    switch (declared.getTypeRoot()) {
      case CHAR:
      case BINARY:
        return getLength(declared) == getLength(stored);
      case VARCHAR:
      case VARBINARY:
        return getLength(declared) >= getLength(stored);
      case DECIMAL:
        return getScale(declared) >= getScale(stored)
            && getPrecision(declared) - getScale(declared)
                >= getPrecision(stored) - getScale(stored);
      case TIMESTAMP_WITHOUT_TIME_ZONE:
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return getPrecision(declared) >= getPrecision(stored);
      case ROW:
        return getFieldNames(declared).equals(getFieldNames(stored))
            && childrenFit(declared, stored);
      default: // TIME too, since Flink 2.2 calls each one TIME(0) and keeps its milliseconds.
        return childrenFit(declared, stored);
    }
  }

  private static boolean childrenFit(LogicalType declared, LogicalType stored) {
    boolean hasKeys = declared.isAnyOf(LogicalTypeRoot.MAP, LogicalTypeRoot.MULTISET);
    for (int i = 0; i < declared.getChildren().size(); i++) {
      boolean mayBeNull = i > 0 || !hasKeys;
      if (!fits(declared.getChildren().get(i), stored.getChildren().get(i), mayBeNull)) {
        return false;
      }
    }
    return true;
  }

  private static boolean widens(LogicalTypeRoot from, LogicalTypeRoot to) {
    return from == to
        || WIDENINGS.stream()
            .anyMatch(order -> order.contains(from) && order.indexOf(from) < order.indexOf(to));
  }
}
