/* What both protocols share: the snapshot files, and a witness that knows the true history. Each
 * atomic block makes at most one request to storage, and a process may pause between any two.
 *
 * Writers are numbered from 1. A writer's number stands for the bytes of its snapshot, and for
 * their fingerprint. */

#define WRITERS 3
#ifndef IDS
#define IDS 3 /* The highest snapshot id. */
#endif
#ifndef FAULTS /* Those that the search looks for. */
#define FAULTS (lost_write || repeated_write || forked || misled_reader)
#endif

#define NOBODY 0
#define BIT(n) (1 << (n))

/* Sets `choice` to any number from `low` to `high`. For use inside an atomic block. */
#define choose(choice, low, high) choice = (low); do :: choice < (high) -> choice++ :: break od

byte each = IDS + 1; /* For loops over the ids within one step, which leave it at this value. */

byte file[IDS + 2]; /* Whose snapshot each file holds. */

/* The history is the first snapshot that was ever stored under each id. */
byte history[IDS + 1];
byte newest;

bool lost_write;     /* Acknowledged, and not in the history. */
bool repeated_write; /* Reported as lost, so written again, yet in the history now or later. */
bool forked;         /* A file that counts, or that is built on, is not the history's. */
bool misled_reader;  /* Given a snapshot that is not in the history, or is too old. */

inline note(fault, happened) {
  fault = fault || (happened);
  assert(!FAULTS)
}

inline put_if_absent(put_id, put_writer) {
  if
  :: put_id > newest -> newest = put_id; history[put_id] = put_writer; file[put_id] = put_writer
  :: put_id <= newest && file[put_id] == NOBODY -> file[put_id] = put_writer
  :: else
  fi
}
