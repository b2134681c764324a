# hetstage._mapreduce: all the work that is done for each record. Python makes the calls of MPI.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
hetstage_module(_mapreduce ${sources})
target_include_directories(_mapreduce PRIVATE .. ../include)
target_link_libraries(_mapreduce PRIVATE hetstage_base ${CMAKE_DL_LIBS})
target_compile_options(_mapreduce PRIVATE $<$<CONFIG:Release>:-O2>)
