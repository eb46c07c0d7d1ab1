import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.format.DateTimeFormatter;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.TimeZone;
import org.apache.paimon.CoreOptions;
import org.apache.paimon.append.AppendCompactCoordinator;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.data.BinaryString;
import org.apache.paimon.data.Decimal;
import org.apache.paimon.data.GenericArray;
import org.apache.paimon.data.GenericMap;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.InternalArray;
import org.apache.paimon.data.InternalMap;
import org.apache.paimon.data.InternalRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.fs.FileIO;
import org.apache.paimon.fs.Path;
import org.apache.paimon.index.HashBucketAssigner;
import org.apache.paimon.operation.BaseAppendFileStoreWrite;
import org.apache.paimon.operation.LocalOrphanFilesClean;
import org.apache.paimon.options.ExpireConfig;
import org.apache.paimon.options.Options;
import org.apache.paimon.predicate.Predicate;
import org.apache.paimon.predicate.PredicateBuilder;
import org.apache.paimon.reader.RecordReader;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.schema.SchemaChange;
import org.apache.paimon.schema.SchemaManager;
import org.apache.paimon.schema.SchemaValidation;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.paimon.table.BucketMode;
import org.apache.paimon.table.FileStoreTable;
import org.apache.paimon.table.FileStoreTableFactory;
import org.apache.paimon.table.sink.CommitMessage;
import org.apache.paimon.table.sink.RowPartitionKeyExtractor;
import org.apache.paimon.table.sink.StreamTableCommit;
import org.apache.paimon.table.sink.StreamTableWrite;
import org.apache.paimon.table.sink.StreamWriteBuilder;
import org.apache.paimon.table.source.DataSplit;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.table.source.Split;
import org.apache.paimon.table.source.StreamTableScan;
import org.apache.paimon.types.ArrayType;
import org.apache.paimon.types.DataField;
import org.apache.paimon.types.DataType;
import org.apache.paimon.types.DataTypeJsonParser;
import org.apache.paimon.types.DecimalType;
import org.apache.paimon.types.MapType;
import org.apache.paimon.types.RowKind;
import org.apache.paimon.types.RowType;
import org.apache.paimon.utils.InternalRowUtils;

/**
 * Runs Apache Paimon's own code for the tests: one JSON request per line of standard input, one
 * reply per line of standard output. Values are spelt as rows.py says.
 */
public class PaimonDriver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final long BATCH = Long.MAX_VALUE; // The commit identifier of a batch job.
  private static final String FIRST_ZONE = TimeZone.getDefault().getID();

  private final JsonNode request;
  private final Path path;
  private final FileIO fileIO;

  private PaimonDriver(JsonNode request) throws Exception {
    this.request = request;
    this.path = new Path(request.get("table").asText());
    this.fileIO = FileIO.get(path, CatalogContext.create(new Options(texts("catalog"))));
  }

  public static void main(String[] arguments) throws Exception {
    PrintStream replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      Map<String, Object> reply = new LinkedHashMap<>();
      try {
        reply.put("result", new PaimonDriver(JSON.readTree(line)).run());
      } catch (Throwable error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        reply.put("error", trace.toString());
      }
      replies.println(JSON.writeValueAsString(reply));
    }
    System.exit(0);
  }

  private Object run() throws Exception {
    TimeZone.setDefault(TimeZone.getTimeZone(request.path("zone").asText(FIRST_ZONE)));
    switch (request.get("action").asText()) {
      case "read":
        return read(open(), null);
      case "options":
        return CoreOptions.getOptions().stream().map(option -> option.key()).toList();
      case "find":
        return find(open());
      case "stream":
        return stream(open());
      case "create":
        create();
        break;
      case "write":
        write(open());
        break;
      case "compact":
        compact(open());
        break;
      case "clean":
        clean(open());
        break;
      case "expire":
        expire(open(), request.get("keep").asInt());
        break;
      case "alter":
        alter();
        break;
      case "tag":
        open().createTag(request.get("name").asText());
        break;
      case "rollback":
        open().rollbackTo(request.get("snapshot").asLong());
        break;
      default:
        throw new IllegalArgumentException(request.get("action").asText());
    }
    return null;
  }

  private Map<String, String> texts(String member) {
    Map<String, String> map = new LinkedHashMap<>();
    request.path(member).fields().forEachRemaining(e -> map.put(e.getKey(), e.getValue().asText()));
    return map;
  }

  private List<String> names(String member) {
    List<String> names = new ArrayList<>();
    request.path(member).forEach(name -> names.add(name.asText()));
    return names;
  }

  private FileStoreTable open() {
    FileStoreTable table = FileStoreTableFactory.create(fileIO, path);
    SchemaValidation.validateTableSchema(table.schema());
    return table.copy(texts("options"));
  }

  /** The class became an interface in 2.1, and this file runs on 2.0 as well. */
  private SchemaManager schemas() throws Exception {
    Class<?> type =
        SchemaManager.class.isInterface()
            ? Class.forName("org.apache.paimon.schema.FileSystemSchemaManager")
            : SchemaManager.class;
    return (SchemaManager) type.getConstructor(FileIO.class, Path.class).newInstance(fileIO, path);
  }

  private void create() throws Exception {
    Schema.Builder schema = Schema.newBuilder().options(texts("options"));
    request
        .get("columns")
        .fields()
        .forEachRemaining(
            column ->
                schema.column(
                    column.getKey(), DataTypeJsonParser.parseDataType(column.getValue())));
    schema.primaryKey(names("key")).partitionKeys(names("partition_by"));
    schemas().createTable(schema.build());
  }

  private void alter() throws Exception {
    List<SchemaChange> changes = new ArrayList<>();
    names("drop").forEach(name -> changes.add(SchemaChange.dropColumn(name)));
    texts("rename").forEach((from, to) -> changes.add(SchemaChange.renameColumn(from, to)));
    texts("widen")
        .forEach(
            (name, type) ->
                changes.add(
                    SchemaChange.updateColumnType(
                        name, DataTypeJsonParser.parseAtomicTypeSQLString(type))));
    texts("add")
        .forEach(
            (name, type) ->
                changes.add(
                    SchemaChange.addColumn(
                        name, DataTypeJsonParser.parseAtomicTypeSQLString(type))));
    schemas().commitChanges(changes);
  }

  private interface Work {
    void apply(StreamTableWrite write) throws Exception;
  }

  /** One commit, which waits for the compactions that it sets off. */
  private static void commit(FileStoreTable table, Work work) throws Exception {
    StreamWriteBuilder builder = table.newStreamWriteBuilder();
    try (IOManager disk = IOManager.create(System.getProperty("java.io.tmpdir"));
        StreamTableWrite write = builder.newWrite();
        StreamTableCommit commit = builder.newCommit()) {
      write.withIOManager(disk);
      work.apply(write);
      commit.commit(BATCH, write.prepareCommit(true, BATCH));
    }
  }

  private void write(FileStoreTable table) throws Exception {
    // Flink and Spark assign dynamic buckets before the rows reach a writer.
    HashBucketAssigner assigner =
        table.bucketMode() != BucketMode.HASH_DYNAMIC
            ? null
            : new HashBucketAssigner(
                table.snapshotManager(),
                "assigner",
                table.store().newIndexFileHandler(),
                1,
                1,
                0,
                table.coreOptions().dynamicBucketTargetRowNum(),
                -1);
    commit(
        table,
        write -> {
          var keys = assigner == null ? null : new RowPartitionKeyExtractor(table.schema());
          for (JsonNode json : request.get("rows")) {
            InternalRow row = (InternalRow) fromJson(table.rowType(), json);
            row.setRowKind(RowKind.fromShortString(request.path("kind").asText("+I")));
            if (assigner == null) {
              write.write(row);
            } else {
              write.write(
                  row,
                  assigner.assign(keys.partition(row), keys.trimmedPrimaryKey(row).hashCode()));
            }
          }
        });
  }

  private static void compact(FileStoreTable table) throws Exception {
    if (table.bucketMode() == BucketMode.BUCKET_UNAWARE) {
      compactWithoutBuckets(table.copy(Map.of("compaction.min.file-num", "2")));
      return;
    }
    commit(
        table,
        write -> {
          for (var bucket : table.newSnapshotReader().bucketEntries()) {
            write.compact(bucket.partition(), bucket.bucket(), true);
          }
        });
  }

  private static void compactWithoutBuckets(FileStoreTable table) throws Exception {
    var write = (BaseAppendFileStoreWrite) table.store().newWrite("compactor");
    List<CommitMessage> messages = new ArrayList<>();
    for (var task : new AppendCompactCoordinator(table, false).run()) {
      messages.add(task.doCompact(table, write));
    }
    write.close();
    try (StreamTableCommit commit = table.newCommit("compactor")) {
      commit.commit(BATCH, messages);
    }
  }

  private static void expire(FileStoreTable table, int keep) {
    ExpireConfig.Builder config = ExpireConfig.builder().snapshotRetainMin(keep);
    config.snapshotRetainMax(keep).snapshotTimeRetain(Duration.ZERO);
    table
        .newExpireSnapshots()
        .config(config.snapshotMaxDeletes(Integer.MAX_VALUE).build())
        .expire();
  }

  /** Expires all snapshots but the last, then deletes every file that Java sees no use for. */
  private static void clean(FileStoreTable table) throws Exception {
    expire(table, 1);
    new LocalOrphanFilesClean(table, Long.MAX_VALUE).clean();
  }

  private static List<Object> read(FileStoreTable table, Predicate filter) throws Exception {
    ReadBuilder builder = table.newReadBuilder().withFilter(filter);
    List<Object> rows = new ArrayList<>();
    try (var reader = builder.newRead().executeFilter().createReader(builder.newScan().plan())) {
      reader.forEachRemaining(row -> rows.add(toJson(table.rowType(), row)));
    }
    return rows;
  }

  /** For each example, the rows that have its values. Java prunes by bucket and by statistics. */
  private List<Object> find(FileStoreTable table) throws Exception {
    PredicateBuilder builder = new PredicateBuilder(table.rowType());
    List<Object> found = new ArrayList<>();
    for (JsonNode example : request.get("examples")) {
      List<Predicate> parts = new ArrayList<>();
      example
          .fields()
          .forEachRemaining(
              column -> {
                int index = builder.indexOf(column.getKey());
                Object value = fromJson(table.rowType().getTypeAt(index), column.getValue());
                parts.add(value == null ? builder.isNull(index) : builder.equal(index, value));
              });
      found.add(read(table, PredicateBuilder.and(parts)));
    }
    return found;
  }

  /** What a streaming job that starts at the first snapshot is given. */
  private static List<Object> stream(FileStoreTable table) throws Exception {
    ReadBuilder builder = table.copy(Map.of("scan.snapshot-id", "1")).newReadBuilder();
    StreamTableScan scan = builder.newStreamScan();
    List<Object> changes = new ArrayList<>();
    do {
      for (Split split : scan.plan().splits()) {
        try (RecordReader<InternalRow> reader = builder.newRead().createReader(split)) {
          reader.forEachRemaining(
              row -> {
                Map<String, Object> change = rowToJson(table.rowType(), row);
                change.put("_op", row.getRowKind().shortString());
                change.put("_snapshot", ((DataSplit) split).snapshotId());
                changes.add(change);
              });
        }
      }
    } while (scan.checkpoint() <= table.snapshotManager().latestSnapshotId());
    return changes;
  }

  private static Object fromJson(DataType type, JsonNode json) {
    if (json.isNull() || json.isMissingNode()) return null;
    String text = json.asText();
    switch (type.getTypeRoot()) {
      case BOOLEAN:
        return json.asBoolean();
      case TINYINT:
        return Byte.parseByte(text);
      case SMALLINT:
        return Short.parseShort(text);
      case INTEGER:
        return Integer.parseInt(text);
      case BIGINT:
        return Long.parseLong(text);
      case FLOAT:
        return Float.parseFloat(text);
      case DOUBLE:
        return Double.parseDouble(text);
      case CHAR, VARCHAR:
        return BinaryString.fromString(text);
      case BINARY, VARBINARY:
        return HexFormat.of().parseHex(text);
      case DATE:
        return (int) LocalDate.parse(text).toEpochDay();
      case TIME_WITHOUT_TIME_ZONE:
        return (int) (LocalTime.parse(text).toNanoOfDay() / 1_000_000);
      case TIMESTAMP_WITHOUT_TIME_ZONE, TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return Timestamp.fromLocalDateTime(LocalDateTime.parse(text.replace("Z", "")));
      case DECIMAL:
        DecimalType decimal = (DecimalType) type;
        return Decimal.fromBigDecimal(
            new BigDecimal(text), decimal.getPrecision(), decimal.getScale());
      case ARRAY:
        List<Object> items = new ArrayList<>();
        json.forEach(item -> items.add(fromJson(((ArrayType) type).getElementType(), item)));
        return new GenericArray(items.toArray());
      case MAP:
        MapType map = (MapType) type;
        Map<Object, Object> pairs = new LinkedHashMap<>();
        json.forEach(
            pair ->
                pairs.put(
                    fromJson(map.getKeyType(), pair.get(0)),
                    fromJson(map.getValueType(), pair.get(1))));
        return new GenericMap(pairs);
      default:
        return GenericRow.of(
            ((RowType) type)
                .getFields().stream()
                    .map(field -> fromJson(field.type(), json.path(field.name())))
                    .toArray());
    }
  }

  private static Object toJson(DataType type, Object value) {
    if (value == null) return null;
    switch (type.getTypeRoot()) {
      case FLOAT:
        return ((Float) value).doubleValue();
      case CHAR, VARCHAR:
        return value.toString();
      case BINARY, VARBINARY:
        return HexFormat.of().formatHex((byte[]) value);
      case DECIMAL:
        return ((Decimal) value).toBigDecimal().toPlainString();
      case DATE:
        return LocalDate.ofEpochDay((int) value).toString();
      case TIME_WITHOUT_TIME_ZONE:
        return LocalTime.ofNanoOfDay((int) value * 1_000_000L)
            .format(DateTimeFormatter.ISO_LOCAL_TIME);
      case TIMESTAMP_WITHOUT_TIME_ZONE:
        return timeText((Timestamp) value);
      case TIMESTAMP_WITH_LOCAL_TIME_ZONE:
        return timeText((Timestamp) value) + "Z";
      case ARRAY:
        return arrayToJson(((ArrayType) type).getElementType(), (InternalArray) value);
      case MAP:
        List<Object> keys =
            arrayToJson(((MapType) type).getKeyType(), ((InternalMap) value).keyArray());
        List<Object> items =
            arrayToJson(((MapType) type).getValueType(), ((InternalMap) value).valueArray());
        List<Object> pairs = new ArrayList<>();
        for (int i = 0; i < keys.size(); i++) pairs.add(new Object[] {keys.get(i), items.get(i)});
        return pairs;
      case ROW:
        return rowToJson((RowType) type, (InternalRow) value);
      default:
        return value;
    }
  }

  private static String timeText(Timestamp time) {
    return time.toLocalDateTime().format(DateTimeFormatter.ISO_LOCAL_DATE_TIME);
  }

  private static List<Object> arrayToJson(DataType type, InternalArray array) {
    List<Object> items = new ArrayList<>();
    for (int i = 0; i < array.size(); i++)
      items.add(toJson(type, InternalRowUtils.get(array, i, type)));
    return items;
  }

  private static Map<String, Object> rowToJson(RowType type, InternalRow row) {
    Map<String, Object> json = new LinkedHashMap<>();
    for (DataField field : type.getFields()) {
      json.put(
          field.name(), toJson(field.type(), InternalRowUtils.get(row, json.size(), field.type())));
    }
    return json;
  }
}
