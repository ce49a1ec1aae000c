sluice_library(event_loop SOURCES event_loop.cc PUBLIC sluice_base PRIVATE Boost::headers)

# What handlers need, without sockets.
sluice_library(http_messages SOURCES http/cors.cc http/message.cc PUBLIC sluice_base)

sluice_library(http
  SOURCES acceptor.cc slow_readers.cc
          http/connection.cc http/http_server.cc http/request_reader.cc http/wire.cc
  PUBLIC sluice_base sluice_event_loop sluice_http_messages
  PRIVATE sluice_proto Boost::headers OpenSSL::SSL)
