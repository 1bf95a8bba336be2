/*
 * The contract between the BPF programs and user space: records, map values and settings.
 * Every pid and tid is as the tracer's pid namespace sees it, and every time is CLOCK_BOOTTIME.
 */
#pragma once

#include "batch.h"
#include "function.h"
#include "layout.h"

#define DEFAULT_RING_BYTES (16U << 20)
#define LEAST_RING_BYTES (256U << 10)
#define MOST_RING_BYTES (1U << 30)
#define MAX_PROCESSES 16384
#define MAX_THREADS 16384
#define MAX_SITES 512
#define COMM_SIZE 16

enum source {
	SOURCE_NONE,
	SOURCE_NATIVE,
	SOURCE_BRIDGE,
	SOURCE_SAMPLE,
};

/* How a capture selects its processes. */
enum scope {
	SCOPE_LAUNCH,
	SCOPE_PIDS,
	SCOPE_WIDE, /* a cgroup, or all */
};

enum record_type {
	RECORD_CALL,
	RECORD_STEP,
	RECORD_BATCH,
	RECORD_FUNCTION,
	RECORD_GAP,
	RECORD_THREAD,
	RECORD_THREAD_EXIT,
	RECORD_FORK,
	RECORD_EXEC,
	RECORD_EXIT,
	RECORD_TROUBLE,
	RECORD_ATTACH_REPORT,
	RECORD_SETTLE, /* ends a native thread's list of calls that had started already */

	RECORD_READY,  /* the helper has handled every process that was there at the start */
	RECORD_SIGNAL, /* the user starts or stops the whole capture */
	RECORD_AWAKE,  /* from the helper. The bridge follows at its next call, with HOOKED */
	RECORD_SCRIPT,
	RECORD_NOTE,
	RECORD_WAIT,
	RECORD_HOLDER, /* a function_record: what held the GIL as the thread began to wait for it */
	/* These are as the messages of the same names, from either source. */
	RECORD_HOOKED,
	RECORD_ASLEEP,
	RECORD_HEARTBEAT,
	RECORD_MUTED,
	RECORD_SWITCH,

	RECORD_AWAIT, /* from the helper, of a process that it can't enter at once */
	RECORD_MARK,  /* from the recorder, to learn when it has read all that came before */

	/* See samples.h. */
	RECORD_SAMPLE,
	RECORD_CODE,
	RECORD_NATIVE_SAMPLE,

	RECORD_PEER,
	RECORD_ALLOCATION, /* a sample's record; with a stack only for BLOCK_ALLOCATED */
};

enum await_status {
	AWAITED_BEGAN,
	AWAITED_IN_TIME,
	AWAITED_LATE,
};

struct record {
	u64 time;
	u32 pid, tid;
	u32 type;
	/*
	 * CALL, STEP: an event. FUNCTION: its number. BATCH, SCRIPT: how many events or bytes
	 * follow. FORK: the parent's pid; tid is then the thread that forked. TROUBLE: which.
	 * SIGNAL: whether to record. AWAKE: which of the process's sleeps this ends. THREAD,
	 * HOLDER: a thread's id in its own namespace. ENTRY: an enum await_status. WAIT: with
	 * requests, the traced thread that ended it, or 0.
	 */
	u32 value;
};

/* An entry that resumes a call, or a return that suspends one. */
struct step_record {
	struct record record;
	u64 key; /* see include/steps.h */
};

/* THREAD, THREAD_EXIT, FORK and EXEC. */
struct task_record {
	struct record record;
	char comm[COMM_SIZE];
	u32 source; /* of a fork, whose parent may have been handed over since */
};

/* Only the events that passed the filter, under the header that the bridge wrote. */
struct batch_record {
	struct record record;
	struct batch batch;
};

/* Whose rights a process has, as the kernel knows. */
struct owner {
	u32 uid, gid;
	u32 shares_root; /* it sees the files that the tracer does */
};

struct function_record {
	struct record record;
	u64 matches;
	struct owner owner;
	u32 line;
	u8 origin;
	u8 source; /* native numbers hold for the whole capture, the bridge's for one process */
	u8 qualified;
	u8 shown;
	u32 lengths[TEXT_COUNT];
	u8 bytes[TEXT_COUNT * TEXT_SIZE + TEXT_SIZE]; /* the texts, end to end */
};

struct script_record {
	struct record record;
	u8 name[TEXT_SIZE]; /* of the audit event */
};

struct note_record {
	struct record record;
	struct whole_note note;
};

/* What BPF examines when a thread waits in a system call. */
enum syscall_trait {
	TRAIT_NONE,
	TRAIT_FILE, /* its first argument is a descriptor */
	TRAIT_SOCKET,
	TRAIT_POLL,
	TRAIT_SELECT,
	TRAIT_FUTEX,
	TRAIT_RESTART,
};

#define MAX_SYSCALLS 512

struct syscalls {
	u16 number, arguments[3]; /* offsets in struct pt_regs */
	u8 traits[MAX_SYSCALLS];
};

enum wait_for {
	FOR_UNKNOWN, /* the system call's name is the best description */
	FOR_CPU,
	FOR_SIGCONT,
	FOR_DISK,
	FOR_SOCKET,
	FOR_PIPE,
	FOR_DEVICE,
	FOR_FILES,
	FOR_TIME,
	FOR_LOCK,
	FOR_GIL,
	FOR_CHILD,
	FOR_COUNT,
};

#define FILE_TYPE(mode) ((mode) >> 12)

enum {
	TYPE_FIFO = 1,
	TYPE_CHARACTERS = 2,
	TYPE_BLOCKS = 6,
	TYPE_REGULAR = 8,
	TYPE_SOCKET = 12
};

INLINE enum wait_for wait_on_file(u32 mode)
{
	u32 type = FILE_TYPE(mode);

	return type == TYPE_SOCKET			   ? FOR_SOCKET :
	       type == TYPE_FIFO			   ? FOR_PIPE :
	       type == TYPE_CHARACTERS			   ? FOR_DEVICE :
	       type == TYPE_REGULAR || type == TYPE_BLOCKS ? FOR_DISK :
							     FOR_UNKNOWN;
}

/* A stretch off the CPU. */
struct wait {
	u64 start;     /* 0 while the thread runs */
	u32 episode;   /* for the GIL: changes whenever that changes hands */
	__s16 syscall; /* less than 0 outside one */
	u8 what;       /* an enum wait_for */
	u8 cut;	       /* it began before the attach */
};

/* Sent as it ends. */
struct wait_record {
	struct record record;
	struct wait wait;
};

/* With requests: the socket that a thread begins to wait for, if that isn't the one before. */
struct peer_record {
	struct record record;
	u16 family, port, local_port; /* the peer's is in network order */
	u16 unused;
	u8 address[16];
};

/* Events that passed the filter but found the ring full. */
struct gap {
	u64 time, last; /* when the first and last were refused; 0 if there is no gap */
	u64 calls, returns;
	u64 stream, position; /* the bridge's: where the gap ends */
	u32 slot;	      /* and where the next batch is kept */
	u32 floor;	      /* the fewest calls that were open during it */
	u32 depth;	      /* calls open after it */
};

struct gap_record {
	struct record record;
	struct gap gap;
};

/* An interpreter in memory. The `images` map, by a process's exec_time, which its forks share. */
struct image {
	u64 runtime; /* the address of _PyRuntime */
	u32 runtime_size;
	u32 greenlets;	/* greenlet was loaded at the attach */
	u64 gil_holder; /* the address of that field, once BPF has found it */
	struct layout layout;
};

/* The helper's decision on a process that runs a Python. */
struct attach_report_record {
	struct record record;
	u32 source;	/* SOURCE_NONE: not traced, for the reason given */
	u32 ended;	/* it was the launched command, and was ended before it ran */
	u32 midway;	/* it was running already */
	u32 reloaded;	/* it has unloaded the interpreter of an earlier report, and loaded it again
			 */
	u64 exec_time;	/* the process_state's, when the attempt began */
	u32 hands_over; /* it is on native probes, which cost it too much. With no source, it stays
			 */
	u32 native_kinds;
	u32 files_held; /* open, by the helper */
	u32 missing;	/* kinds of event that were asked for, and that it can't give */
	struct image image;
	char version[24];
	char executable[512];
	char command[512];
	char reason[512];
};

enum post_result {
	POST_TAKEN,
	POST_STALE, /* the process has called exec since, or has been reported */
	POST_GONE,
};

/* BPF to the helper: the first two on the `execs` ring, and the rest on `attach_requests`. */
enum attach_request_type {
	REQUEST_HELD,	  /* waits for the helper to seize it: at exec, or as it maps a library */
	REQUEST_DEBUGGED, /* after exec, but another tracer has it */
	REQUEST_INSPECT,  /* running, and may be a Python that is not yet traced */
	REQUEST_FORK,	  /* a process on native probes has a new child */
	REQUEST_EXIT,	  /* a process that ever was on native probes is gone */
};

struct file_key {
	u64 inode, size;
	u32 device, generation;
};

/* The `known_files` map. Only an interpreter is held for a second time. */
enum file_verdict {
	FILE_OTHER, /* a program or a library that isn't Python */
	FILE_LIBPYTHON,
};

struct attach_request {
	u32 type;
	u32 pid, parent;
	u32 launched; /* the first exec of the launched command */
	/* For a library: the thread that maps it, which is 0 otherwise, and its descriptor. */
	u32 loader, fd;
	u64 exec_time;
	u64 earlier; /* for an exec: how many requests `attach_requests` had carried by then */
	struct file_key file;
};

/* The `processes` map, by pid. To be in it is to be followed. */
struct process_state {
	u32 source;
	u32 launched; /* hasn't reached its first exec */
	u32 was_native;
	u32 midway;    /* it ran, or may have run, Python before it was reported */
	u64 exec_time; /* or when we began to follow it; a fork has its parent's */
	u64 reported;  /* when the helper decided on this program; 0 until then */
	u64 entered;   /* the same, or later if it was awaited; ~0 while it is */
	/* Native. */
	u64 resumed;
	u32 paused;
	u32 hits;
	u32 awaits_bridge; /* which takes over once its hooks are in */
	u32 has_switched;  /* between greenlets */
	u64 sampled;	   /* when it was handed over to the sampler */
	u64 walked_until;  /* the time by which it has earned back what sampling its waits cost */
};

/* Why a thread may have calls open that we haven't seen. */
enum walk_cause {
	WALKED,
	WALK_LATE,   /* they began before the attach */
	WALK_SWITCH, /* they are another greenlet's */
};

#define TOP_UNKNOWN 1

/* The `threads` map, by the kernel's own thread id. */
struct thread_state {
	u32 pid, tid;
	u32 source;
	u32 announced;
	u32 depth;	/* native */
	u32 unwalked;	/* native: an enum walk_cause */
	u32 own_tid;	/* as the thread's own namespace sees it */
	u32 coroutines; /* native: no fewer than it has running */
	u64 exec_time;
	u64 since;	   /* native: what it has open when it walks is taken to have begun then */
	u64 python_thread; /* the PyThreadState that it was last seen to run */
			   /* Native, with greenlets; see bpf/greenlets.h. */
	u64 top, thrown, thrower, root;
	u64 cpu_time;	 /* as its wait began */
	u64 quiet_until; /* sampled: until then, which is before the next tick, its waits are only
			    timed */
	u32 quiet_waits; /* that its process hasn't been charged for */
	u32 lacks_cause; /* its wait is such a one */
	u64 peer;	 /* a hash of the connection that it last waited for */
	u32 waker;	 /* the traced thread that last woke it, or 0 */
	u32 unused;
	struct wait wait;
	struct gap gap;
};

enum site_kind {
	SITE_ENTRY,
	SITE_RETURN,
	SITE_EVAL, /* the start of _PyEval_EvalFrameDefault() */
	SITE_AUDIT,
	SITE_GC,
	SITE_GC_DONE,
	SITE_IMPORT,
	SITE_IMPORT_DONE,
	SITE_BRIDGE,
};

/* Where a probe's argument is: in a register, in memory at an offset from one, or constant. */
struct site_argument {
	u16 reg; /* offset in struct pt_regs */
	u8 indirect, constant;
	s32 offset;
};

#define SITE_ARGUMENTS 3

/*
 * The `sites` map. Several probes share an event, whose BPF cookie is the index of the first. They
 * are told apart by their places in their pages.
 */
#define SITES_PER_EVENT 16
#define SITE_PLACE(address) ((address)&0xfff)

struct site {
	u16 kind;
	u16 place;
	struct site_argument arguments[SITE_ARGUMENTS];
	struct layout layout;
	s64 runtime; /* _PyRuntime, from the probe's address */
};

/* The `counters` map, for each CPU. */
struct counters {
	u64 native_hits;
	u64 filtered_calls;
	u64 lost_calls, lost_returns;
	u64 lost_details; /* waits, notes and C calls */
	u64 lost_records; /* of other types, or for want of a map entry */
	u64 unreadable_names;
	u64 lost_samples, lost_allocations;
};

/* The `shared` map, which user space maps into its memory. */
struct shared {
	u32 holding;	/* the helper is running, so execs may be held */
	u32 late_execs; /* that ran before the helper had them, or still wait for it */
	u32 helper_pid;
	u32 watcher_cpus[2];
	u32 switches_refused; /* the helper couldn't attach on_switch */
	u32 timers_refused;   /* the errno with which it couldn't start a timer */
	u32 recorder_asleep;
	u64 requests;	   /* how many `attach_requests` has been given */
	struct batch tail; /* in and out, for the filter_tail program */
};
