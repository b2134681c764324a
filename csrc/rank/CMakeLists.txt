# Every process of a task loads it, so it uses nothing of the C++ runtime: a shared one would take
# the place of the program's own, and a static one allocates memory that leak checkers report.
hetstage_preloaded(hetstage_rank)
target_compile_options(hetstage_rank PRIVATE -fno-exceptions)
