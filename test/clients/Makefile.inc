# These need MPI libraries, so .ci/run starts them and `make check` does not.
EXTRA_DIST += test/clients/clients.sh test/clients/mpi.sh test/clients/shmem.sh \
    test/clients/cluster.sh test/clients/enter-host.sh test/clients/perftest.sh \
    test/clients/mpi4py.sh test/clients/mpi4py_rank.py test/clients/verify.h \
    test/clients/verify.c test/clients/shmem.c test/clients/mpi/suite.h test/clients/mpi/main.c \
    test/clients/mpi/point_to_point.c test/clients/mpi/datatypes.c \
    test/clients/mpi/collectives.c test/clients/mpi/one_sided.c test/clients/mpi/threads.c

# These need packages from PyPI.
EXTRA_DIST += test/clients/python.sh test/clients/wheels.sh test/clients/nixl_agents.py \
    test/clients/ucxx_echo.py

# These need a GPU.
EXTRA_DIST += test/clients/gpu.sh test/clients/gpu_mpi.c test/clients/gpu_tensors.py \
    test/clients/counters.py test/clients/loopback_up.py
