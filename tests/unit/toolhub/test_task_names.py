from toolhub.celery import app

# Messages with these names may be in the broker during an upgrade.
RELEASED_TASK_NAMES = """
    audit.seal audit.index_arguments discovery.embed discovery.match_searches insights.roll_up insights.watch
    insights.maintain quality.notice quality.watch_rollouts quality.compare_choices quality.resume_runs
    quality.evaluate registry.queue_due_work registry.run_import registry.sync_source execution.maintain
    execution.run_calls execution.replay_draft
"""


def test_released_and_scheduled_tasks_are_registered():
    app.loader.import_default_modules()
    assert {*RELEASED_TASK_NAMES.split(), *app.conf.beat_schedule} - set(app.tasks) == set()
