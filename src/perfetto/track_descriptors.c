/* Opens the writer's tracks, and writes the packets that name them and their processes. */
#include <utlist.h>

#include "base/memory.h"
#include "perfetto/writer_state.h"

static u64 process_uuid(const struct process_info *process)
{
	return 2 * process->serial + 1;
}

static u8 *open_descriptor(struct writer *w, u64 uuid, u8 **packet, u8 **descriptor)
{
	*packet = pb_open(w->file.end, TRACE_PACKET);
	*descriptor = pb_open(pb_number(*packet, PACKET_SEQUENCE, DESCRIPTOR_SEQUENCE),
			      PACKET_TRACK_DESCRIPTOR);
	return pb_number(*descriptor, TRACK_UUID, uuid);
}

void writer_describe_track(struct sink *sink, struct track *track, const struct track_info *info)
{
	const struct process_info *process = info->process;
	struct writer *w = writer_of(sink);
	u8 *packet, *descriptor;
	u8 *task = pb_open(open_descriptor(w, process_uuid(process), &packet, &descriptor),
			   TRACK_PROCESS);
	u8 *out =
		pb_string(pb_number(task, PROCESS_PID, process->pid), PROCESS_NAME, process->name);

	for (const char *label = process->labels, *end; label && *label; label = end + !!*end) {
		end = strchrnul(label, '\n');
		out = mempcpy(pb_bytes_header(out, PROCESS_LABEL, end - label), label, end - label);
	}

	commit(w, packet, pb_close(descriptor, pb_close(task, out)));
	out = open_descriptor(w, track_uuid(track), &packet, &descriptor);
	if (track->tid) {
		/* Without a parent, Perfetto might pick an earlier process with the same pid. */
		task = pb_open(pb_number(out, TRACK_PARENT, process_uuid(process)), TRACK_THREAD);
		out = pb_number(pb_number(task, THREAD_PID, process->pid), THREAD_TID, info->tid);
		out = pb_close(task, pb_string(out, THREAD_NAME, info->name));
	} else {
		out = pb_number(pb_string(out, TRACK_NAME, info->name), TRACK_PARENT,
				track->thread_uuid ? track->thread_uuid : process_uuid(process));
	}
	if (track->unsequenced)
		out = pb_number(out, TRACK_IS_TASK, true);
	if (info->lacks_waits)
		out = pb_number(out, TRACK_LACKS_WAITS, true);
	if (info->kind == TRACK_OF_COUNTER)
		out = pb_open(out, TRACK_COUNTER);
	commit(w, packet, pb_close(descriptor, out));
}

static u64 find_thread(const struct writer *w, const struct track_info *info)
{
	const struct track *thread = w->threads;

	while (thread && (thread->tid != info->tid || thread->process != info->process->serial))
		thread = thread->next;
	return thread ? track_uuid(thread) : 0;
}

struct track *writer_open_track(struct sink *sink, const struct track_info *info)
{
	struct track *track = must_allocate(sizeof(*track));

	track->sequence = ++writer_of(sink)->sequences;
	track->unsequenced = info->kind == TRACK_OF_TASK;
	if (info->kind == TRACK_BESIDE_THREAD)
		track->thread_uuid = find_thread(writer_of(sink), info);
	/* A track beside a thread that isn't in this file becomes that thread. */
	if (info->kind == TRACK_OF_THREAD ||
	    (info->kind == TRACK_BESIDE_THREAD && !track->thread_uuid)) {
		track->process = info->process->serial;
		track->pid = info->process->pid;
		track->tid = info->tid;
		DL_PREPEND(writer_of(sink)->threads, track);
	}
	writer_describe_track(sink, track, info);
	return track;
}

void writer_close_track(struct sink *sink, struct track *track)
{
	if (track->tid)
		DL_DELETE(writer_of(sink)->threads, track);
	free(track->interned);
	free(track->numbers.entries);
	free(track->number_of);
	free(track);
}
