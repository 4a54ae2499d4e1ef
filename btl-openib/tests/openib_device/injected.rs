//! Each call that can be made to fail, and a real shortage of locked memory.

use btl_core::Access;

use crate::guest;
use crate::node::{Node, carry, connect, pump};

fn activation_fails(point: &str, expected: &str) {
    let mut node = Node::open(&[("bml_inject", point)]).unwrap();
    assert_eq!(guest::resources("cm_id").len(), 1);
    assert_eq!(node.module.activate().unwrap_err().to_string(), expected);
    drop(node);
    assert_eq!(guest::census(), [0; 6]);
}

guest_tests! {
    fn create_cq() {
        activation_fails("openib:create_cq", "ibv_create_cq: Invalid argument");
    }

    fn reg_mr() {
        activation_fails("openib:reg_mr", "ibv_reg_mr: Invalid argument");
    }

    fn listen() {
        let fault = Node::open(&[("bml_inject", "openib:listen")]).err().unwrap();
        assert!(fault.to_string().contains("rdma_listen on 198.19.0.1"), "{fault}");
        assert_eq!(guest::census(), [0; 6]);
    }

    fn create_qp() {
        let (mut a, mut b) = (Node::new(&[("bml_inject", "openib:create_qp")]), Node::new(&[]));
        let conn = a.dial(&b.address());
        let fault = pump("the failure", &mut a, &mut b, |a, _| a.take_broken());
        assert_eq!(fault.to_string(), "ibv_create_qp: Invalid argument");
        a.module.close(conn);

        b.dial(&a.address());
        let conn = pump("the request", &mut a, &mut b, |a, _| a.take_incoming());
        a.module.accept(conn);
        assert_eq!(pump("the failure", &mut a, &mut b, |a, _| a.take_broken()), fault);
        a.module.close(conn);
        let refusal = pump("the refusal", &mut a, &mut b, |_, b| b.take_broken());
        assert_eq!(refusal.kind(), btl_core::FaultKind::Rejected);
    }

    fn dealloc_pd() {
        let fault = Node::new(&[("bml_inject", "openib:dealloc_pd")]).module.finalize().unwrap_err();
        assert_eq!(fault.to_string(), "ibv_dealloc_pd: Device or resource busy");
        assert_eq!(guest::census(), [0; 6]);
    }

    fn dropping_warns_only_when_asked() {
        for (warn, warnings) in [("false", 0), ("true", 1)] {
            let log = tempfile::NamedTempFile::new().unwrap();
            let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
            let settings = [("bml_inject", "openib:dealloc_pd"), ("warn_on_finalize_fail", warn)];
            tracing::subscriber::with_default(subscriber, || {
                drop(Node::new(&settings));
                bml_host::log::flush();
            });
            let text = std::fs::read_to_string(log.path()).unwrap();
            assert_eq!(text.matches("ibv_dealloc_pd").count(), warnings, "{text}");
        }
    }
}

/// The script runs these without the capability that lets root ignore the limit.
mod limited {
    use rustix::process::{Resource, Rlimit, setrlimit};

    use super::*;

    fn limit_locked_memory(bytes: u64) {
        let limit = Rlimit {
            current: Some(bytes),
            maximum: None,
        };
        setrlimit(Resource::Memlock, limit).unwrap();
    }

    guest_tests! {
        fn too_little_locked_memory_names_the_limit() {
            limit_locked_memory(64 << 10);
            let fault = Node::open(&[]).unwrap().module.activate().unwrap_err().to_string();
            assert!(fault.contains("`ulimit -l` is 64 KiB; raise it"), "{fault}");
        }

        /// Both modules count against the one limit.
        fn frames_still_flow_when_registration_runs_out() {
            limit_locked_memory(8 << 20);
            let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
            let conns: Vec<_> = (0..15).map(|_| connect(&mut a, &mut b)).collect();
            let refused = (0..200).find_map(|_| crate::memory::register(&mut a, 64 << 10, Access::Source).err());
            assert!(refused.unwrap().to_string().contains("ulimit -l"));
            for (near, _) in conns {
                carry(&mut a, near, &mut b, 65536);
            }
        }
    }
}
