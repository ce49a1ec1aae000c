add_subdirectory(chat)
