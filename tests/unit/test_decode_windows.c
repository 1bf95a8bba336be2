/* What gets recorded: windows, the limit on overhead, the flight recorder, and limits on files. */
#include "decode_rig.h"

static void test_signals_cut_every_thread_however_late_its_batch(void **state)
{
	START();
	launch(10, SOURCE_BRIDGE);
	calls(10, "a(");
	calls(11, "x(");
	buffer(10, "before()");
	post(RECORD_SIGNAL, 0, false);
	buffer(10, "outside() b(");
	post(RECORD_SIGNAL, 0, true);
	calls(10, ") after() )");
	expect("10/t10: a(before()$)^a(^b()after())\n10/t11: x($)^x($)\n10/not recorded: stopped()\n");
}

static void test_a_recording_that_never_starts(void **state)
{
	START(.stopped = true);
	launch(10, SOURCE_NATIVE);
	calls(10, "a()");
	expect("");
	assert_false(rig.outcome.ever_recorded);
}

static void test_a_script_switches_its_own_process_and_a_child_inherits(void **state)
{
	START(.stopped = true);
	launch(10, SOURCE_NATIVE);
	launch(20, SOURCE_NATIVE);
	calls(10, "before()");
	script(10, "start");
	fork_from(10, 30);
	calls(10, "a()");
	script(10, "stop");
	calls(10, "after()");
	calls(20, "other()");
	calls(30, "child()");
	expect("10/t10: a()\n30/t30: child()\n");
}

static void test_start_on_skips_calls_and_switches_every_process(void **state)
{
	static const char *const steps[] = { "step(one())", "step(two())", "step(three())" };

	for (enum source source = SOURCE_NATIVE; source <= SOURCE_BRIDGE; source++) {
		START(.stopped = true, .start_on = "step", .only_call = 2, .stop_on = "done");
		launch(10, source);
		launch(20, source);
		for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
			switch_at(10, "step");
			calls(10, steps[i]);
			calls(20, "other()");
		}
		switch_at(10, "done");
		calls(10, "done()");
		calls(20, "other()");
		expect("10/t10: step(two())step(three())\n20/t20: other()other()\n");
		assert_int_equal(rig.outcome.rule_calls[0], 3);
	}
}

static void test_one_function_that_starts_and_stops_toggles(void **state)
{
	static const char *const steps[] = { "one()", "two()", "three()" };

	START(.stopped = true, .start_on = "flip", .stop_on = "flip");
	launch(10, SOURCE_NATIVE);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++) {
		switch_at(10, "flip");
		calls(10, steps[i]);
	}
	expect("10/t10: one()three()\n10/not recorded: stopped()\n");
}

static void test_a_process_sleeps_outside_windows_and_is_woken(void **state)
{
	START(.stopped = true);
	launch(10, SOURCE_BRIDGE);
	calls(10, "a(old(");
	for (int i = 0; i < 8; i++) {
		assert_int_equal(buffers_of(10)->orders.sleep, 0);
		post(RECORD_HEARTBEAT, 10, 7 << HEARTBEAT_TICKET_SHIFT | 1 << 15);
	}
	assert_int_equal(buffers_of(10)->orders.sleep, 7);
	post(RECORD_ASLEEP, 10, SLEEP_STOPPED);
	post(RECORD_SIGNAL, 0, true);
	assert_string_equal(rig.asked, "wake 10; ");
	post(RECORD_AWAKE, 10, 0); /* from an earlier sleep */
	assert_true(decoder_is_waking(rig.decoder));
	post(RECORD_HOOKED, 10, 0);
	assert_false(decoder_is_waking(rig.decoder));
	restart_stream(10);
	calls(10, "^a( new() )");
	expect("10/not recorded: starting()\n10/t10: ^a(new())\n");
}

/* Sends a heartbeat each millisecond. */
static void heartbeats(u32 count, u32 events)
{
	while (count--) {
		pass_ms(1);
		post(RECORD_HEARTBEAT, 10, events);
	}
}

static void test_a_process_under_the_limit_is_left_alone(void **state)
{
	for (enum source source = SOURCE_NATIVE; source <= SOURCE_BRIDGE; source++) {
		START(.max_overhead = 0.05);
		launch(10, source);
		calls(10, "a(");
		heartbeats(2000, source == SOURCE_NATIVE ? 19 : 950); /* 4.75% */
		calls(10, "b() )");
		assert_string_equal(rig.asked, "");
		assert_false(buffers_of(10)->orders.pause || buffers_of(10)->orders.muted_count);
		expect("10/t10: a(b())\n");
		assert_int_equal(rig.outcome.overhead, 95 * MS);
	}
}

static void test_native_probes_pause_until_credit_is_earned(void **state)
{
	START(.max_overhead = 0.05);
	launch(10, SOURCE_NATIVE);
	calls(10, "a(");
	heartbeats(2, 10000); /* 25 ms each, against savings of 50 */
	assert_string_equal(rig.asked, "");
	heartbeats(2, 10000);
	assert_string_equal(rig.asked, "pause 10; ");
	post(RECORD_ASLEEP, 10, SLEEP_PAUSED);
	pass_ms(1500);
	tick();
	assert_string_equal(rig.asked, "pause 10; ");
	pass_ms(100);
	tick();
	assert_string_equal(rig.asked, "pause 10; wake 10; ");
	post(RECORD_AWAKE, 10, 1);
	calls(10, "^a( b() )");
	expect("10/t10: a($)^a(b())\n10/not recorded: paused by --max-overhead()\n");
	assert_int_equal(rig.outcome.pauses, 1);
	assert_int_equal(rig.outcome.missed_time / MS, 1600);
}

/* Goes over the limit, mostly with calls of `tiny`. */
static void overspend(const char *within, bool can_wake)
{
	START(.max_overhead = 1e-6, .within = within);
	rig.host.can_wake = can_wake;
	launch(10, SOURCE_BRIDGE);
	post(RECORD_HEARTBEAT, 10, 2);
	calls(10, "tiny() tiny() tiny() tiny() tiny() tiny() tiny() tiny() tiny() tiny() rare()");
	post(RECORD_HEARTBEAT, 10, 20);
}

static void test_the_bridge_mutes_its_hottest_function_and_a_fork_inherits_that(void **state)
{
	overspend(NULL, true);
	assert_int_equal(buffers_of(10)->orders.muted_count, 1);
	assert_int_equal(buffers_of(10)->orders.muted[0], function_id(10, "tiny"));
	assert_false(buffers_of(10)->orders.pause);
	post(RECORD_MUTED, 10, 1);
	fork_from(10, 20);
	calls(20, "a()");
	assert_string_equal(strchr(rig_finish(), '\n') + 1,
			    "10/not recorded: tiny (app), by --max-overhead($)\n"
			    "20/not recorded: tiny (app), by --max-overhead($)\n20/t20: a()\n");
	assert_int_equal(rig.outcome.muted_count, 1);
}

static void test_the_bridge_pauses_if_muting_would_not_do_and_it_can_be_woken(void **state)
{
	for (int can_wake = 0; can_wake < 2; can_wake++) {
		overspend("tiny", can_wake);
		assert_int_equal(buffers_of(10)->orders.muted_count, 0);
		assert_int_equal(buffers_of(10)->orders.pause, can_wake);
		rig_finish();
		assert_int_equal(rig.outcome.over_budget, !can_wake);
	}
}

static void test_a_native_event_that_follows_a_hand_over_to_samples_is_not_drawn(void **state)
{
	START();
	launch(10, SOURCE_NATIVE);
	calls(10, "main( a()");
	calls(11, "main( a()");
	hand_over_to_samples(10);
	calls(10, "a(");
	lose_batch(11, (struct gap){ .calls = 2, .floor = 1, .depth = 3 });
	expect("10/t10: main(a()$)\n10/t11: main(a()$)<lost 2/0>\n");
	assert_int_equal(rig.outcome.unnamed_calls, 0);

	START(.kinds = KIND_GC);
	launch(10, SOURCE_NATIVE);
	hand_over_to_samples(10);

	struct note_record collection = { { rig.now, 10, 10, RECORD_NOTE }, { .note = NOTE_GC } };

	decoder_take(rig.decoder, &collection.record, sizeof(collection));
	expect("");
}

static void test_a_fork_during_a_hand_over_to_samples_keeps_its_calls(void **state)
{
	START();
	launch(10, SOURCE_NATIVE);
	calls(10, "main( a()");
	hand_over_to_samples(10);
	fork_from(10, 20);
	calls(20, "^main( a() )");
	expect("10/t10: main(a()$)\n20/t20: ^main(a())\n");
}

static void test_the_flight_recorder_writes_only_the_latest(void **state)
{
	START(.flight.last = 10 * MS);
	launch(10, SOURCE_BRIDGE);
	calls(10, "main( old() +20 first() +1");
	dump();
	calls(10, "+20 second() +1");
	expect("10/t10: ^main(first()$)\n--\n10/t10: ^main(second()$)\n");
}

static void test_a_trigger_has_its_whole_call_and_what_led_up_to_it(void **state)
{
	START(.flight.last = 10 * MS, .trigger = "func==handle, duration>30ms");
	launch(10, SOURCE_BRIDGE);
	calls(10, "handle( +5 ) +20 before() +5 handle( slow( +40 ) ) +1 after() +50");
	tick();
	calls(10, "last() +1");
	expect("10/t10: before()handle(slow())\n--\n10/t10: last()\n");
}

static void test_triggers_during_the_cooldown_share_a_file(void **state)
{
	START(.flight = { MS, .cooldown = 100 * MS }, .trigger = "duration>5ms");
	launch(10, SOURCE_NATIVE);
	calls(10, "a( +10 ) +2");
	tick();
	calls(10, "b( +10 ) +2");
	tick();
	calls(10, "c( +10 ) +100");
	tick();
	expect("10/t10: a()\n--\n10/t10: b()c()\n--\n");
}

static void test_a_call_that_goes_on_fires_once_and_again_as_it_ends(void **state)
{
	START(.flight.last = MS, .trigger = "func==handle, duration>100ms");
	launch(10, SOURCE_BRIDGE);
	calls(11, "other(");
	calls(10, "+5 handle( a() +300");
	tick();
	assert_string_equal(rig.fired, "");
	pass_ms(100);
	tick();
	pass_ms(1000);
	tick();
	calls(10, "b() ) +5");
	tick();
	assert_string_equal(rig.fired, "1: handle 400 ms running; 1: handle 1400 ms; ");
	expect("10/t10: handle(a()$)\n10/t11: ^other($)\n--\n"
	       "10/t10: handle(a()b())\n10/t11: ^other($)\n--\n10/t11: ^other($)\n");
}

static void test_a_call_that_ends_in_the_cooldown_is_in_one_file(void **state)
{
	START(.flight = { MS, .cooldown = 1000 * MS }, .trigger = "duration>5ms");
	launch(10, SOURCE_NATIVE);
	calls(10, "a( +10 )");
	tick();
	calls(10, "b( +500");
	tick();
	calls(10, ") +600");
	tick();
	calls(10, "c( +10");
	rig_finish();
	assert_string_equal(rig.fired, "1: a 10 ms; 1: b 500 ms; 1: c 10 ms cut end; ");
}

static void test_with_a_trigger_the_bridge_mutes_neither_it_nor_its_callers(void **state)
{
	START(.max_overhead = 1e-6, .flight.last = MS, .trigger = "func==handle, duration>1s");
	launch(10, SOURCE_BRIDGE);
	post(RECORD_HEARTBEAT, 10, 2);
	calls(10, "serve( handle() ) serve( handle() ) serve( handle( rare()");
	post(RECORD_HEARTBEAT, 10, 20);
	assert_int_equal(buffers_of(10)->orders.muted_count, 1);
	assert_int_equal(buffers_of(10)->orders.muted[0], function_id(10, "rare"));
	assert_false(rig.outcome.over_budget_for_triggers);
	post(RECORD_MUTED, 10, 1);
	calls(10, ") ) serve( handle() )");
	post(RECORD_HEARTBEAT, 10, 20);
	assert_int_equal(buffers_of(10)->orders.muted_count, 1);
	assert_false(buffers_of(10)->orders.pause);
	assert_true(rig.outcome.over_budget_for_triggers);
	rig_finish();
}

static void test_each_part_opens_with_the_running_calls(void **state)
{
	START(.limits.split = 3);
	launch(10, SOURCE_BRIDGE);
	calls(10, "main( a() b() c() d() e() )");
	expect("10/t10: main(a()b()$)\n--\n10/t10: ^main(c()d()$)\n--\n10/t10: ^main(e())\n");
}

static void test_a_limit_on_slices_cuts_what_is_open(void **state)
{
	START(.limits.max_slices = 3);
	launch(10, SOURCE_BRIDGE);
	calls(10, "main( a() b( c() ) d() )");
	expect("10/t10: main(a()b($)$)\n");
	assert_int_equal(rig.outcome.limit, LIMIT_SLICES);
}

static void test_a_limit_that_is_just_reached_loses_nothing(void **state)
{
	START(.limits.max_slices = 3);
	launch(10, SOURCE_BRIDGE);
	calls(10, "main( a() b() )");
	expect("10/t10: main(a()b())\n");
	assert_int_equal(rig.outcome.limit, LIMIT_NONE);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(test_signals_cut_every_thread_however_late_its_batch),
		RIG_TEST(test_a_recording_that_never_starts),
		RIG_TEST(test_a_script_switches_its_own_process_and_a_child_inherits),
		RIG_TEST(test_start_on_skips_calls_and_switches_every_process),
		RIG_TEST(test_one_function_that_starts_and_stops_toggles),
		RIG_TEST(test_a_process_sleeps_outside_windows_and_is_woken),
		RIG_TEST(test_a_process_under_the_limit_is_left_alone),
		RIG_TEST(test_native_probes_pause_until_credit_is_earned),
		RIG_TEST(test_the_bridge_mutes_its_hottest_function_and_a_fork_inherits_that),
		RIG_TEST(test_the_bridge_pauses_if_muting_would_not_do_and_it_can_be_woken),
		RIG_TEST(test_a_native_event_that_follows_a_hand_over_to_samples_is_not_drawn),
		RIG_TEST(test_a_fork_during_a_hand_over_to_samples_keeps_its_calls),
		RIG_TEST(test_the_flight_recorder_writes_only_the_latest),
		RIG_TEST(test_a_trigger_has_its_whole_call_and_what_led_up_to_it),
		RIG_TEST(test_triggers_during_the_cooldown_share_a_file),
		RIG_TEST(test_a_call_that_goes_on_fires_once_and_again_as_it_ends),
		RIG_TEST(test_a_call_that_ends_in_the_cooldown_is_in_one_file),
		RIG_TEST(test_with_a_trigger_the_bridge_mutes_neither_it_nor_its_callers),
		RIG_TEST(test_each_part_opens_with_the_running_calls),
		RIG_TEST(test_a_limit_on_slices_cuts_what_is_open),
		RIG_TEST(test_a_limit_that_is_just_reached_loses_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
