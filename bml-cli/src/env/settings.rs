//! What each runtime must be told. `docs/mpi.md` and `docs/pytorch.md` describe the effects.

use crate::args::Runtime;

const OPEN_MPI: &[(&str, &str)] = &[
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_mtl_ofi_provider_include", "bml"),
    // Windows use libfabric or shared memory, and nothing else. Debian switches off btl/ofi and
    // osc/pt2pt, which release 5 lacks. Release 4 does not expect btl/ofi to reach every rank.
    ("OMPI_MCA_osc", "^ucx,portals4"),
    ("OMPI_MCA_btl", "self,ofi"),
    ("OMPI_MCA_osc_rdma_btls", "ofi"),
    // Below pt2pt's. Over btl/ofi, release 4's osc/rdma crashes on some atomics, and is slow.
    ("OMPI_MCA_osc_rdma_priority", "5"),
    // bml pins nothing, and btl/ofi's cache aborts a program that frees a window's memory early.
    ("OMPI_MCA_mpi_leave_pinned", "0"),
    // These collectives have transports of their own.
    ("OMPI_MCA_coll_hcoll_enable", "0"),
    ("OMPI_MCA_coll_ucc_enable", "0"),
    // Open MPI 4 never completes a synchronous send that MPI_Mrecv receives, as in mpi4py.futures.
    ("MPI4PY_RC_RECV_MPROBE", "0"),
    // mpirun takes only its own variables to other hosts. These add ours, for releases 4 and 5.
    // Where libbml_preload.so is loaded, it knows the first by this value, and takes its place.
    (
        "OMPI_MCA_mca_base_env_list_internal",
        "FI_PROVIDER_PATH;FI_PROVIDER;MPI4PY_RC_RECV_MPROBE",
    ),
    (
        "PMIX_MCA_pmdl_ompi_include_envars",
        "OMPI_*,OPAL_*,FI_PROVIDER*,BML_MCA_*",
    ),
];

/// For Intel MPI too, since a program that is built for one also runs on the other.
const MPICH: &[(&str, &str)] = &[
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    // With its windows in messages, MPICH crashes on large puts.
    ("MPIR_CVAR_CH4_OFI_ENABLE_RMA", "1"),
    ("MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS", "1"),
    // Without its own shared memory, Intel MPI crashes on strided puts to a shared window.
    ("I_MPI_FABRICS", "shm:ofi"),
];

/// Intel MPI does not start if a site has set this to differ from FI_PROVIDER.
const INTEL_PROVIDER: (&str, &str) = ("I_MPI_OFI_PROVIDER", "bml");

const TORCH: &[(&str, &str)] = &[
    ("BML_TORCH", "1"),
    // Without it, `import torch` does not run the hook that reads the variable above.
    ("TORCH_DEVICE_BACKEND_AUTOLOAD", "1"),
    // Where the hook did not run, Gloo fails with these words instead of carrying the job. The hook
    // knows them by their start, and Gloo splits them at commas.
    (
        "GLOO_SOCKET_IFNAME",
        "(bml env torch is in force but this Python has not loaded bml: install the bml package \
         in it and leave TORCH_DEVICE_BACKEND_AUTOLOAD=1)",
    ),
];

pub fn of(runtime: Runtime) -> Vec<(&'static str, &'static str)> {
    match runtime {
        Runtime::Torch => TORCH.to_vec(),
        Runtime::Openmpi => OPEN_MPI.to_vec(),
        Runtime::Mpich | Runtime::Intelmpi => {
            let intel = std::env::var_os(INTEL_PROVIDER.0).map(|_| INTEL_PROVIDER);
            MPICH.iter().copied().chain(intel).collect()
        }
    }
}
