/* Carries BPF's requests to the helper, and the helper's records to the recorder. */
#pragma once

#include "tasks.h"

INLINE void request_attach(struct attach_request *request)
{
	struct shared *state = only_entry(&shared);

	if (bpf_ringbuf_output(&attach_requests, request, sizeof(*request), BPF_RB_FORCE_WAKEUP))
		count(lost_records, 1);
	else if (state)
		__sync_fetch_and_add(&state->requests, 1);
}

INLINE void request_inspection(u32 pid, u64 exec_time)
{
	request_attach(&(struct attach_request){
		.type = REQUEST_INSPECT, .pid = pid, .exec_time = exec_time });
}

/* The bridge takes over later, in take_over(). */
INLINE long apply_hand_over(struct attach_report_record *out, struct process_state *process)
{
	if (process->exec_time != out->exec_time || process->source != SOURCE_NATIVE)
		return POST_STALE;
	out->record.time = bpf_ktime_get_boot_ns();
	process->awaits_bridge |= out->source == SOURCE_BRIDGE;
	/* First, so that no sample, and no fork that is sampled, comes before it. */
	ring_send_or_count(out, sizeof(*out), SEND_NOW);
	if (out->source == SOURCE_SAMPLE) {
		process->sampled = out->record.time;
		process->source = SOURCE_SAMPLE;
	}
	return POST_TAKEN;
}

INLINE long apply_attach_report(struct attach_report_record *out)
{
	struct process_state *process = bpf_map_lookup_elem(&processes, &out->record.pid);

	if (!process)
		return POST_GONE;
	if (out->hands_over)
		return apply_hand_over(out, process);
	process->was_native |= out->source == SOURCE_NATIVE;
	/* Only a reload, a failure of the bridge or a retry that works replaces a report. */
	if (process->exec_time != out->exec_time ||
	    (process->reported && !out->reloaded &&
	     !(out->source ? scope == SCOPE_WIDE && !process->source :
			     process->source == SOURCE_BRIDGE)))
		return POST_STALE;
	if (kinds & (KINDS_OF_SCHEDULER | KIND_MEMORY) || sample_period)
		bpf_map_update_elem(&images, &(u64){ out->exec_time }, &out->image, BPF_ANY);
	if (out->image.greenlets && out->source == SOURCE_NATIVE)
		greenlets = true;
	ring_send_or_count(out, sizeof(*out), SEND_NOW);
	process->reported = process->entered = out->record.time;
	process->midway = out->midway;
	process->launched = 0;
	process->source = out->source;
	return POST_TAKEN;
}

/* On native probes, no event may come between these records and their effect. */
INLINE void apply_record(struct record *out)
{
	struct process_state *process = bpf_map_lookup_elem(&processes, &out->pid);

	out->time = bpf_ktime_get_boot_ns();
	if (process && out->type == RECORD_AWAIT)
		process->entered = out->value == AWAITED_BEGAN ? ~0ULL : out->time;
	if (process && out->type == RECORD_ASLEEP && process->source != SOURCE_NATIVE)
		return;
	if (process && out->type == RECORD_ASLEEP)
		process->paused = true;
	ring_send_or_count(out, sizeof(*out), SEND_NOW);
	if (process && out->type == RECORD_AWAKE && process->paused) {
		process->resumed = out->time;
		process->paused = false;
	}
}

/*
 * User space runs this, so that its records reach the recorder in order with the events. The
 * argument is the address of an attach report or a bare record. Returns an enum post_result.
 */
SEC("raw_tp")
int post_record(struct bpf_raw_tracepoint_args *ctx)
{
	struct scratch *scratch = scratch_claim();
	long result = POST_TAKEN;

	if (!scratch) {
		count(lost_records, 1);
		return POST_STALE;
	}

	struct attach_report_record *out = &scratch->attach_report_record;
	void *address = (void *)ctx->args[0];

	bpf_probe_read_user(&out->record, sizeof(out->record), address);
	if (out->record.type != RECORD_ATTACH_REPORT)
		apply_record(&out->record);
	else
		result = bpf_probe_read_user(out, sizeof(*out), address) ? POST_STALE :
									   apply_attach_report(out);
	scratch_release(scratch);
	return result;
}
