/* Calls, losses, the lives of processes, and the calls that were running at attach. */
#include "decode_rig.h"

static void test_threads_have_their_own_trees(void **state)
{
	for (enum source source = SOURCE_NATIVE; source <= SOURCE_BRIDGE; source++) {
		START(.times = true);
		launch(10, source);
		calls(10, "a( +1 b(");
		calls(11, "+1 c( +1 )");
		calls(10, ") +2");
		expect("10/t10: a(@0 b(@1 @3 )@5 $)\n10/t11: c(@2 @3 )\n");
		assert_int_equal(rig.outcome.ring_events, 5);
	}
}

static void test_a_function_whose_name_was_lost(void **state)
{
	START();
	launch(10, SOURCE_NATIVE);
	calls(10, "a(");
	post(RECORD_CALL, 10, 50);
	calls(10, "))");
	expect("10/t10: a(<name lost>())\n");
	assert_int_equal(rig.outcome.unnamed_calls, 1);
}

static void test_function_ids_are_shared_only_on_native_probes(void **state)
{
	for (enum source source = SOURCE_NATIVE; source <= SOURCE_BRIDGE; source++) {
		START();
		launch(10, source);
		launch(20, source);
		post(RECORD_THREAD, 20, 20);
		post(RECORD_CALL, 20, function_id(10, "a"));
		expect(source == SOURCE_NATIVE ? "20/t20: a($)\n" : "20/t20: <name lost>($)\n");
	}
}

static void test_buffered_events_are_drawn_once(void **state)
{
	START();
	launch(10, SOURCE_BRIDGE);
	calls(10, "a(");
	assert_true(buffers_of(10)->reached);
	buffer(10, "b()");
	tick();
	assert_int_equal(rig.outcome.ring_events, 3);
	calls(10, "c())");
	expect("10/t10: a(b()c())\n");
}

static void test_sudden_death_keeps_the_buffer(void **state)
{
	START();
	launch(10, SOURCE_BRIDGE);
	calls(10, "a(");
	buffer(10, "b() last(");
	post(RECORD_EXIT, 10, 0);
	expect("10/t10: a(b()last($)$)\n");
}

static void test_a_loss_cuts_calls_that_may_have_ended(void **state)
{
	for (enum source source = SOURCE_NATIVE; source <= SOURCE_BRIDGE; source++) {
		START();
		launch(10, source);
		calls(10, "a(b(");
		lose_batch(10, (struct gap){ .calls = 5, .returns = 5, .floor = 1, .depth = 2 });
		calls(10, "c()) d())");
		expect("10/t10: a(b($)<lost 5/5>c()d())\n");
		assert_int_equal(rig.outcome.kernel.lost_calls, 5);
	}
}

static void test_what_was_read_from_a_lost_batch_is_not_lost(void **state)
{
	START();
	launch(10, SOURCE_BRIDGE);
	calls(10, "a(");
	buffer(10, "b()");
	tick();
	buffer(10, "c() c()");
	lose_batch(10, (struct gap){ .calls = 3, .returns = 3, .floor = 1, .depth = 1 });
	calls(10, ")");
	expect("10/t10: a(b()<lost 2/2>)\n");
	assert_int_equal(rig.outcome.kernel.lost_calls, 2);
	assert_int_equal(rig.outcome.kernel.lost_returns, 2);
}

static void test_a_gap_that_is_open_at_the_end(void **state)
{
	START();
	launch(10, SOURCE_NATIVE);
	calls(10, "a( +2");
	rig.tasks[10].state =
		(struct thread_state){ 10, 10, .gap = { rig.now - MS, rig.now, 4, 5 } };
	expect("10/t10: a($)<lost 4/5>\n");
}

static void test_a_fork_inherits_functions_and_is_listed_at_its_first_call(void **state)
{
	for (enum source source = SOURCE_NATIVE; source <= SOURCE_BRIDGE; source++) {
		START();
		launch(10, source);
		calls(10, "a(");
		fork_from(10, 20);
		fork_from(10, 30);
		calls(20, "^a(b())");
		expect("10/t10: a($)\n20/t20: ^a(b())\n");
		assert_int_equal(rig.outcome.python_count, 2);
		assert_int_equal(rig.outcome.pythons[1].pid, 20);
	}
}

static void test_exec_ends_other_threads_and_keeps_the_main_track(void **state)
{
	START();
	launch(10, SOURCE_BRIDGE);
	calls(10, "a(");
	calls(11, "b(");
	buffer(10, "execv(");
	launch(10, SOURCE_NATIVE);
	calls(10, "c()");
	expect("10/t10: a(execv($)$)c()\n10/t11: b($)\n");
	assert_int_equal(rig.outcome.python_count, 2);
}

static void test_a_reused_pid_is_another_process(void **state)
{
	for (int exit_was_lost = 0; exit_was_lost < 2; exit_was_lost++) {
		START();
		launch(10, SOURCE_BRIDGE);
		fork_from(10, 20);
		calls(20, "a(");
		if (!exit_was_lost)
			post(RECORD_EXIT, 20, 0);
		fork_from(10, 20);
		calls(20, "b()");
		expect("20/t20: a($)\n20/t20: b()\n");
	}
}

static void test_a_reused_tid_is_another_thread(void **state)
{
	START();
	launch(10, SOURCE_NATIVE);
	launch(20, SOURCE_NATIVE);
	calls(11, "a(");
	post(RECORD_THREAD_EXIT, 11, 0);
	calls(11, "b(");
	post_as(RECORD_THREAD, 20, 11, 11); /* the second exit was lost */
	post_as(RECORD_CALL, 20, 11, function_id(20, "c"));
	expect("10/t11: a($)\n10/t11: b($)\n20/t11: c($)\n");
}

static void test_an_idle_thread_shows_its_running_calls(void **state)
{
	for (enum source source = SOURCE_NATIVE; source <= SOURCE_BRIDGE; source++) {
		START(.filter = "func!=hidden");
		rig.tasks[11].stack = "a hidden b";
		attach(10, source);
		tick();
		expect("10/t11: ^a(^b($)$)\n");
	}
}

static void test_a_thread_s_own_list_corrects_the_snapshot(void **state)
{
	START();
	rig.tasks[10].stack = "a b";
	attach(10, SOURCE_NATIVE);
	tick();
	calls(10, "^a(^c(");
	post(RECORD_SETTLE, 10, 0);
	calls(10, "d()))");
	expect("10/t10: ^a(^b()^c(d()))\n");
}

static void test_returns_before_the_bridge_starts_are_seen_from_outside(void **state)
{
	START(.times = true);
	rig.tasks[10].stack = "a b";
	attach(10, SOURCE_BRIDGE);
	tick();
	pass_ms(5);
	rig.tasks[10].stack = "a";
	tick();
	pass_ms(5);
	post(RECORD_HOOKED, 10, 0);
	restart_stream(10);
	calls(10, "^a( c() )");
	expect("10/t10: ^a(@0 ^b(@0 @5 )c(@10 @10 )@10 )\n");
}

static void enter_b_after_a_snapshot(bool hooked_first)
{
	START();
	rig.tasks[10].stack = "a";
	attach(10, SOURCE_BRIDGE);
	if (hooked_first)
		post(RECORD_HOOKED, 10, 0);
	pass_ms(1);
	rig.tasks[10].stack = "a b";
	tick();
	tick();
	if (!hooked_first)
		post(RECORD_HOOKED, 10, 0);
	restart_stream(10);
	calls(10, "^a(");
	calls(10, "b()");
}

static void test_a_call_that_a_snapshot_finds_being_entered_counts_once(void **state)
{
	enter_b_after_a_snapshot(true);
	expect("10/t10: ^a(^b()$)\n");
}

static void test_it_does_on_native_probes_too(void **state)
{
	START();
	rig.tasks[10].stack = "a b";
	attach(10, SOURCE_NATIVE);
	tick();
	calls(10, "^a(");
	post(RECORD_SETTLE, 10, 0);
	calls(10, "b()");
	expect("10/t10: ^a(^b()$)\n");
}

static void test_one_that_returned_before_the_hooks_is_another(void **state)
{
	enter_b_after_a_snapshot(false);
	assert_non_null(strstr(rig_finish(), "10/t10: ^a(^b()b()$)\n"));
}

static void test_calls_that_the_bridge_never_saw_are_reported(void **state)
{
	START();
	rig.tasks[10].stack = "a";
	attach(10, SOURCE_BRIDGE);
	rig.tasks[10].stack = "a b";
	tick();
	assert_string_equal(rig.asked, "attach 10; ");
	expect("10/t10: ^a(^b($)$)\n"
	       "10/not recorded: not yet entered()\n");
	assert_non_null(strstr(rig.outcome.pythons[0].reason, "before the bridge could start"));
}

static void test_a_frame_that_missed_the_hook_ends_though_no_call_follows(void **state)
{
	START(.minor = 9, .times = true);
	rig.tasks[10].stack = "a b";
	attach(10, SOURCE_BRIDGE);
	post(RECORD_HOOKED, 10, 0);
	restart_stream(10);
	calls(10, "^a(^b( +5");
	buffers_of(10)->slots[0].unhooked = (struct unhooked_frames){ 10, strlen("a b") };
	rig.tasks[10].stack = "a";
	tick();
	calls(10, "+5 ) c() )");
	expect("10/t10: ^a(@0 ^b(@0 @5 )c(@10 @10 )@10 )\n");
}

/* In each of two processes, b returns unseen, and then its thread waits. */
static void end_b_where_waits_began(bool hooked)
{
	START(.minor = 9, .times = true, .kinds = KIND_PYTHON);
	for (u32 pid = 10; pid <= 20; pid += 10) {
		rig.tasks[pid].stack = "a b";
		attach(pid, SOURCE_BRIDGE);
		if (!hooked)
			continue;
		post(RECORD_HOOKED, pid, 0);
		restart_stream(pid);
		calls(pid, "^a(^b(");
		buffers_of(pid)->slots[0].unhooked = (struct unhooked_frames){ pid, strlen("a b") };
	}
	tick();
	for (u32 pid = 10; pid <= 20; pid += 10) {
		pass_ms(2);
		rig.tasks[pid].stack = "a";
		rig.tasks[pid].state = (struct thread_state){ pid, pid, .wait = { rig.now } };
	}
	pass_ms(5);
	tick();
	expect("10/t10: ^a(@0 ^b(@0 @2 )@9 $)\n20/t20: ^a(@0 ^b(@0 @4 )@9 $)\n");
}

static void test_calls_that_return_unseen_end_where_each_thread_began_to_wait(void **state)
{
	end_b_where_waits_began(false);
	end_b_where_waits_began(true);
}

static void test_a_lost_frame_hook_wakes_the_bridge_after_a_while(void **state)
{
	START(.minor = 9);
	launch(10, SOURCE_BRIDGE);
	calls(10, "a()");
	buffers_of(10)->hook = (struct expected_hook){ 8, { 2, 3 } };
	for (int i = 0; i < 4; i++) {
		assert_string_equal(rig.asked, i < 2 ? "" : "wake 10; ");
		pass_ms(250);
		tick();
	}
	expect("10/t10: a()\n");
}

static void test_a_held_back_call_is_drawn_once_it_is_long(void **state)
{
	START(.filter = "duration>10ms", .times = true);
	launch(10, SOURCE_NATIVE);
	post(RECORD_THREAD, 10, 10);
	call_filter_enter(&rig.tasks[10].call_filter, (struct call_filter_rules){ 0 },
			  ROLE_SHOWN | function_id(10, "a"), 0, rig.now);
	pass_ms(15);
	call_filter_enter(&rig.tasks[10].call_filter, (struct call_filter_rules){ 0 },
			  ROLE_SHOWN | function_id(10, "b"), 0, rig.now);
	pass_ms(5);
	tick();
	expect("10/t10: a(@0 @20 $)\n");
}

static void test_troubles_are_drawn_once_and_explained(void **state)
{
	START();
	launch(10, SOURCE_BRIDGE);
	launch(20, SOURCE_BRIDGE);
	post(RECORD_TROUBLE, 10, TROUBLE_SUBINTERPRETER);
	post(RECORD_TROUBLE, 10, TROUBLE_SUBINTERPRETER);
	post(RECORD_TROUBLE, 10, 1000);
	post(RECORD_TROUBLE, 20, TROUBLE_HOOKS);
	assert_int_equal(decoder_count_traced(rig.decoder), 1);
	expect("10/not recorded: calls in subinterpreters($)\n");
	assert_non_null(strstr(rig.outcome.pythons[1].reason, "refused"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(test_threads_have_their_own_trees),
		RIG_TEST(test_a_function_whose_name_was_lost),
		RIG_TEST(test_function_ids_are_shared_only_on_native_probes),
		RIG_TEST(test_buffered_events_are_drawn_once),
		RIG_TEST(test_sudden_death_keeps_the_buffer),
		RIG_TEST(test_a_loss_cuts_calls_that_may_have_ended),
		RIG_TEST(test_what_was_read_from_a_lost_batch_is_not_lost),
		RIG_TEST(test_a_gap_that_is_open_at_the_end),
		RIG_TEST(test_a_fork_inherits_functions_and_is_listed_at_its_first_call),
		RIG_TEST(test_exec_ends_other_threads_and_keeps_the_main_track),
		RIG_TEST(test_a_reused_pid_is_another_process),
		RIG_TEST(test_a_reused_tid_is_another_thread),
		RIG_TEST(test_an_idle_thread_shows_its_running_calls),
		RIG_TEST(test_a_thread_s_own_list_corrects_the_snapshot),
		RIG_TEST(test_returns_before_the_bridge_starts_are_seen_from_outside),
		RIG_TEST(test_a_call_that_a_snapshot_finds_being_entered_counts_once),
		RIG_TEST(test_it_does_on_native_probes_too),
		RIG_TEST(test_one_that_returned_before_the_hooks_is_another),
		RIG_TEST(test_calls_that_the_bridge_never_saw_are_reported),
		RIG_TEST(test_a_frame_that_missed_the_hook_ends_though_no_call_follows),
		RIG_TEST(test_calls_that_return_unseen_end_where_each_thread_began_to_wait),
		RIG_TEST(test_a_lost_frame_hook_wakes_the_bridge_after_a_while),
		RIG_TEST(test_a_held_back_call_is_drawn_once_it_is_long),
		RIG_TEST(test_troubles_are_drawn_once_and_explained),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
