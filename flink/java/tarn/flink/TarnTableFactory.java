package tarn.flink;

import java.util.List;
import java.util.Set;
import org.apache.flink.configuration.ConfigOption;
import org.apache.flink.table.api.ValidationException;
import org.apache.flink.table.connector.source.DynamicTableSource;
import org.apache.flink.table.factories.DynamicTableSourceFactory;
import org.apache.flink.table.factories.FactoryUtil;
import org.apache.flink.table.types.logical.RowType;

/** Makes the source of {@code 'connector' = 'tarn'}, if what was declared fits the table. */
public final class TarnTableFactory implements DynamicTableSourceFactory {
  /** Flink makes one, as META-INF/services tells it to. */
  public TarnTableFactory() {}

  @Override
  public String factoryIdentifier() {
    return "tarn";
  }

  @Override
  public Set<ConfigOption<?>> requiredOptions() {
    return Set.of(Settings.PATH);
  }

  @Override
  public Set<ConfigOption<?>> optionalOptions() {
    return Settings.OPTIONAL;
  }

  @Override
  public DynamicTableSource createDynamicTableSource(Context context) {
    FactoryUtil.TableFactoryHelper helper = FactoryUtil.createTableFactoryHelper(this, context);
    helper.validate();
    Settings settings = new Settings(helper.getOptions());
    RowType declared = (RowType) context.getPhysicalRowDataType().getLogicalType();
    RowType stored;
    List<String> key;
    long table = settings.openTable();
    try {
      stored = Native.rowType(Native.tableType(table, Native.utf8(settings.at)));
      key = Native.rowType(Native.keyType(table)).getFieldNames();
    } finally {
      Native.closeTable(table);
    }
    TypeCheck.check(declared, stored, settings.path, true);
    // Flink's planner takes a declared key to be unique.
    context
        .getCatalogTable()
        .getResolvedSchema()
        .getPrimaryKey()
        .filter(given -> key.isEmpty() || !given.getColumns().containsAll(key))
        .ifPresent(
            given -> {
              throw new ValidationException(
                  String.format(
                      "The PRIMARY KEY is declared as %s, but that of %s is %s.",
                      given.getColumns(), settings.path, key));
            });
    return new TarnTableSource(settings, declared, key);
  }
}
