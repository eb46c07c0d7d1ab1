import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.flink.api.common.JobID;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.core.execution.SavepointFormatType;
import org.apache.flink.runtime.minicluster.MiniCluster;
import org.apache.flink.runtime.minicluster.MiniClusterConfiguration;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;
import org.apache.flink.types.Row;

/**
 * One Flink cluster on loopback that runs SQL for the tests: one JSON request per line of standard
 * input, one reply per line of standard output.
 */
public class FlinkDriver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final String LOOPBACK = "127.0.0.1";

  private final MiniCluster cluster;
  private final Map<String, TableEnvironment> sessions = new HashMap<>();

  private FlinkDriver() throws Exception {
    Configuration settings = new Configuration();
    for (String key :
        List.of(
            "rest.bind-address",
            "rest.address",
            "jobmanager.bind-host",
            "jobmanager.rpc.address",
            "taskmanager.bind-host",
            "taskmanager.host")) {
      settings.setString(key, LOOPBACK);
    }
    settings.setString("rest.bind-port", "0");
    settings.setString("metrics.fetcher.update-interval", "50 ms");
    settings.setString("taskmanager.memory.managed.size", "4g"); // Taken only when it is used.
    cluster =
        new MiniCluster(
            new MiniClusterConfiguration.Builder()
                .setConfiguration(settings)
                .setNumSlotsPerTaskManager(8)
                .build());
    cluster.start();
  }

  public static void main(String[] arguments) throws Exception {
    PrintStream replies = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    System.setOut(System.err);
    // Flink's threads would keep a process that failed to start alive.
    Thread.currentThread()
        .setUncaughtExceptionHandler(
            (thread, error) -> {
              error.printStackTrace();
              System.exit(1);
            });
    FlinkDriver driver = new FlinkDriver();
    var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    for (String line; (line = requests.readLine()) != null; ) {
      Map<String, Object> reply = new LinkedHashMap<>();
      try {
        reply.put("result", driver.run(JSON.readTree(line)));
      } catch (Throwable error) {
        StringWriter trace = new StringWriter();
        error.printStackTrace(new PrintWriter(trace));
        reply.put("error", trace.toString());
      }
      replies.println(JSON.writeValueAsString(reply));
    }
    System.exit(0);
  }

  private Object run(JsonNode request) throws Exception {
    String name = request.get("name").asText(); // Of a session or of a job.
    switch (request.get("action").asText()) {
      case "open":
        sessions.put(name, open(request.get("settings")));
        return null;
      case "close":
        sessions.remove(name);
        return null;
      case "sql":
        return rows(execute(name, request));
      case "start":
        return execute(name, request).getJobClient().get().getJobID().toHexString();
      case "status":
        return status(JobID.fromHexString(name));
      case "pid":
        return ProcessHandle.current().pid();
      case "port":
        return cluster.getRestAddress().get().getPort();
      case "checkpoint":
        return cluster.triggerCheckpoint(JobID.fromHexString(name)).get();
      case "cancel":
        cluster.cancelJob(JobID.fromHexString(name)).get();
        return null;
      case "stop":
        return cluster
            .stopWithSavepoint(
                JobID.fromHexString(name),
                request.get("folder").asText(),
                false,
                SavepointFormatType.CANONICAL)
            .get();
      default:
        throw new IllegalArgumentException(request.toString());
    }
  }

  private TableEnvironment open(JsonNode given) throws Exception {
    Configuration settings = new Configuration();
    settings.setString("execution.target", "remote");
    settings.setString("rest.address", LOOPBACK);
    settings.setString("rest.port", String.valueOf(cluster.getRestAddress().get().getPort()));
    given.fields().forEachRemaining(e -> settings.setString(e.getKey(), e.getValue().asText()));
    return TableEnvironment.create(settings);
  }

  private TableResult execute(String session, JsonNode request) {
    return sessions.get(session).executeSql(request.get("statement").asText());
  }

  /** Waits for the statement's end. What JSON has no type for is given as text. */
  private static List<List<Object>> rows(TableResult result) throws Exception {
    List<List<Object>> rows = new ArrayList<>();
    try (var found = result.collect()) {
      while (found.hasNext()) {
        Row row = found.next();
        List<Object> values = new ArrayList<>();
        for (int i = 0; i < row.getArity(); i++) {
          Object value = row.getField(i);
          boolean plain = value == null || value instanceof Number || value instanceof Boolean;
          values.add(plain ? value : value.toString());
        }
        rows.add(values);
      }
    }
    return rows;
  }

  private Map<String, Object> status(JobID job) throws Exception {
    var graph = cluster.getArchivedExecutionGraph(job).get();
    var checkpoints = graph.getCheckpointStatsSnapshot();
    int restarts = 0;
    boolean running = true;
    for (var task : graph.getAllExecutionVertices()) {
      restarts = Math.max(restarts, task.getCurrentExecutionAttempt().getAttemptNumber());
      running &= task.getExecutionState().name().equals("RUNNING");
    }
    String state = graph.getState().name();
    Map<String, Object> status = new LinkedHashMap<>();
    status.put("state", state.equals("RUNNING") && !running ? "STARTING" : state);
    status.put("restarts", restarts);
    status.put(
        "checkpoints",
        checkpoints == null ? 0 : checkpoints.getCounts().getNumberOfCompletedCheckpoints());
    status.put(
        "failure",
        graph.getFailureInfo() == null ? null : graph.getFailureInfo().getExceptionAsString());
    return status;
  }
}
