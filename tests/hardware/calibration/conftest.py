from support.workbench import arm_fixture  # noqa: F401
