sluice_library(exec
  SOURCES drafter.cc executor.cc memory_plan.cc price_guess.cc rank_threads.cc ranks.cc
          step_cost.cc step_meter.cc watchdog.cc
  PUBLIC sluice_model sluice_schedule)
