#include <stdio.h>

#include "base/cleanup.h"
#include "replay/rule_choice.h"
#include "unit.h"

#define SERVICES 1000

static void test_each_service_of_a_fleet_may_have_a_rule(void **state)
{
	CLEANUP(rule_choice_clear) struct rule_choice choice = { 0 };
	char name[32];

	for (int i = 0; i < SERVICES; i++) {
		snprintf(name, sizeof(name), "service-%d", i);
		rule_choice_find(&choice, name)->amounts = (struct rule_amounts){ 5, 50, 1 };
		if (i % 2)
			rule_choice_add_overlap(&choice, name, "always");
	}
	rule_choice_find(&choice, "always")->amounts.samples = 100;
	rule_choice_decide(&choice, (struct summed){ 1 << FIGURE_TIME | 1 << FIGURE_REQUESTS });

	assert_false(rule_choice_leaves_out(&choice, "always", FIGURE_TIME));
	for (int i = 0; i < SERVICES; i++) {
		snprintf(name, sizeof(name), "service-%d", i);
		assert_int_equal(rule_choice_leaves_out(&choice, name, FIGURE_TIME), i % 2);
		assert_false(rule_choice_leaves_out(&choice, name, FIGURE_REQUESTS));
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_each_service_of_a_fleet_may_have_a_rule),
	};

	return cmocka_run_group_tests_name("rule choice", tests, NULL, NULL);
}
