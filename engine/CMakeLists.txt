foreach(folder base checkpoint exec grammar hub model plan schedule text)
  add_subdirectory(${folder})
endforeach()

sluice_library(engine
  SOURCES allocation.cc budget.cc cautions.cc device.cc draft_model.cc engine.cc footprint.cc
          format_flags.cc ignore_list.cc loaded_model.cc open_devices.cc perplexity.cc
          recoded_checkpoint.cc weights.cc
  PUBLIC sluice_exec PRIVATE sluice_cpu sluice_self_test sluice_text)
