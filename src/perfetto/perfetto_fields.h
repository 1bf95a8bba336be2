/* The field numbers and constants that we use from Perfetto's protos/perfetto/trace/. */
#pragma once

/* The first of our own field numbers, which Perfetto ignores. */
#define OWN_FIELDS 9000

enum {
	/* Trace */
	TRACE_PACKET = 1,

	/* TracePacket */
	PACKET_CHROME_EVENTS = 5,
	PACKET_CLOCK_SNAPSHOT = 6,
	PACKET_TIMESTAMP = 8,
	PACKET_SEQUENCE = 10,
	PACKET_TRACK_EVENT = 11,
	PACKET_INTERNED_DATA = 12,
	PACKET_SEQUENCE_FLAGS = 13,
	PACKET_COMPRESSED = 50,
	PACKET_CLOCK = 58,
	PACKET_DEFAULTS = 59,
	PACKET_TRACK_DESCRIPTOR = 60,
	PACKET_PERF_SAMPLE = 66,
	/* See step_numbers.h. */
	PACKET_STEP = OWN_FIELDS, /* an end suspends; a begin resumes the call with this code */
	PACKET_SUSPENDED_FOR,	  /* a begin resumes a call that is cut at the start */
	PACKET_CUT_CALL,	  /* with no event: the number of a suspended call, */
	PACKET_CUT_TIME,	  /* and when it is cut */
	PACKET_SAMPLE,		  /* empty in a packet that only prepares for one */
	PACKET_STEP_LIST,	  /* beside PACKET_COMPRESSED */
	SEQUENCE_CLEARED = 1,
	SEQUENCE_NEEDS_STATE = 2,

	/* ChromeEventBundle and ChromeMetadata */
	CHROME_METADATA = 2,
	METADATA_NAME = 1,
	METADATA_STRING = 2,
	METADATA_INT = 4,

	/* ClockSnapshot and its Clock */
	SNAPSHOT_CLOCK = 1,
	CLOCK_FIELD_ID = 1,
	CLOCK_FIELD_TIME = 2,
	CLOCK_FIELD_INCREMENTAL = 3,
	CLOCK_ID_REALTIME = 1,
	CLOCK_ID_MONOTONIC = 3,
	CLOCK_ID_BOOTTIME = 6,
	CLOCK_ID_SEQUENCE = 64,

	/* TracePacketDefaults and TrackEventDefaults */
	DEFAULTS_TRACK_EVENT = 11,
	DEFAULTS_CLOCK = 58,
	EVENT_DEFAULTS_TRACK = 11,

	/* TrackDescriptor */
	TRACK_UUID = 1,
	TRACK_NAME = 2,
	TRACK_PROCESS = 3,
	TRACK_THREAD = 4,
	TRACK_PARENT = 5,
	TRACK_COUNTER = 8,
	TRACK_IS_TASK = OWN_FIELDS,
	TRACK_LACKS_WAITS,

	/* ProcessDescriptor */
	PROCESS_PID = 1,
	PROCESS_NAME = 6,
	PROCESS_LABEL = 8,

	/* ThreadDescriptor */
	THREAD_PID = 1,
	THREAD_TID = 2,
	THREAD_NAME = 5,

	/* TrackEvent */
	EVENT_CATEGORY_IID = 3,
	EVENT_ANNOTATION = 4,
	EVENT_LEGACY = 6,
	EVENT_TYPE = 9,
	EVENT_NAME_IID = 10,
	EVENT_TRACK = 11,
	EVENT_CATEGORY = 22,
	EVENT_NAME = 23,
	EVENT_LOCATION_IID = 34,
	EVENT_DOUBLE_VALUE = 44,
	EVENT_FLOW = 47,

	/* TrackEvent.LegacyEvent */
	LEGACY_PHASE = 2,
	LEGACY_ID = 6,
	LEGACY_BINDS_TO_ENCLOSING = 12,

	/* TrackEvent.Type */
	TYPE_BEGIN = 1,
	TYPE_END = 2,
	TYPE_INSTANT = 3,
	TYPE_COUNTER = 4,

	/* DebugAnnotation */
	ANNOTATION_BOOL = 2,
	ANNOTATION_INT = 4,
	ANNOTATION_DOUBLE = 5,
	ANNOTATION_STRING = 6,
	ANNOTATION_JSON = 9,
	ANNOTATION_NAME = 10,
	ANNOTATION_ENTRY = 11,

	/* InternedData and its entries */
	INTERNED_CATEGORY = 1,
	INTERNED_NAME = 2,
	INTERNED_LOCATION = 4,
	INTERNED_FUNCTION_NAME = 5,
	INTERNED_FRAME = 6,
	INTERNED_CALLSTACK = 7,
	INTERNED_MAPPING_PATH = 17,
	INTERNED_MAPPING = 19,
	ENTRY_IID = 1,
	ENTRY_NAME = 2,
	ENTRY_IS_CALLER_ONLY = OWN_FIELDS, /* the name of another tool's slice */
	ENTRY_CATEGORY,			   /* these two are a function name's */
	ENTRY_LOCATION,

	/* Frame, Callstack and Mapping */
	FRAME_FUNCTION_NAME = 2,
	FRAME_MAPPING = 3,
	FRAME_ADDRESS = 4, /* we put the line here */
	CALLSTACK_FRAME = 2,
	MAPPING_PATH = 7,

	/* PerfSample */
	PERF_PID = 2,
	PERF_TID = 3,
	PERF_CALLSTACK = 4,
	PERF_MODE = 5,
	PERF_MODE_USER = 2,

	/* Our own PACKET_SAMPLE */
	SAMPLE_TRACK = 1,
	SAMPLE_CALLSTACK,
	SAMPLE_PERIOD,
	SAMPLE_COUNT,
	SAMPLE_WAIT, /* a function name */
	SAMPLE_HOLDS_GIL,
	SAMPLE_BESIDE_CALLS,
	SAMPLE_SITE,
	SAMPLE_LIVE_BYTES,
	SAMPLE_BYTES_BEFORE,
	SAMPLE_ALLOCATED_BYTES,

	/* SourceLocation */
	LOCATION_FILE = 2,
	LOCATION_FUNCTION = 3,
	LOCATION_LINE = 4,
	LOCATION_IS_PLAIN = OWN_FIELDS, /* the name lacks its class */
	LOCATION_SOURCE,
	LOCATION_IS_CALLER_ONLY,
	LOCATION_ORIGIN, /* of a sampled function */
};
