//! Peers that are not bml, or not well.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use btl_core::{Class, FaultKind};

use crate::support::{Node, framed, hello, is_closed, isolated, plain, with_checksum};

fn stranger(node: &Node, says: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(node.socket()).unwrap();
    stream.write_all(says).unwrap();
    stream
}

#[test]
fn strangers_are_closed_alone_and_never_reported() {
    isolated(&[], || {
        let mut a = Node::new(&[]);
        let mut b = Node::new(&[("greeting_timeout", "300ms")]);
        let to = b.socket();
        let (conn, _) = a.connect(&mut b, to);
        let lines = [&b"GET / HTTP/1.1\r\n\r\n"[..], b"bml", b"", &hello()[..47]];
        let strangers = lines.map(|says| stranger(&b, says));
        a.carries(conn, &mut b);
        b.until(|_| strangers.iter().all(is_closed));
        a.carries(conn, &mut b);
        assert_eq!(b.seen.events, []);
    });
}

#[test]
fn a_crowd_of_silent_strangers_is_bounded_and_keeps_nobody_out() {
    isolated(&[], || {
        let mut node = Node::new(&[("greeting_timeout", "3600s")]);
        let crowd: Vec<_> = (0..300).map(|_| stranger(&node, b"")).collect();
        node.raw_peer();
        let closed = crowd.iter().filter(|stream| is_closed(stream)).count();
        assert_eq!(crowd.len() - closed, 256);
    });
}

#[test]
fn another_version_or_program_is_named() {
    isolated(&[], || {
        let mut node = Node::new(&[]);
        for (answer, kind, words) in [
            (&b"bmltcp!\x01"[..], FaultKind::Failed, "version 1"),
            (
                &with_checksum(b"bmltcp!\x09...."),
                FaultKind::Failed,
                "version 9",
            ),
            (b"SSH-2.0-", FaultKind::Stranger, "not bml"),
            (b"SSH-2.0-OpenSSH_9.2\r\n", FaultKind::Stranger, "not bml"),
            (
                &with_checksum(b"bmltcp!\x02\x03\0\0\0"),
                FaultKind::Stranger,
                "another endpoint",
            ),
            (&[0xff; 16], FaultKind::Corrupt, "altered"),
        ] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            node.dial(listener.local_addr().unwrap()).unwrap();
            let (mut stream, _) = listener.accept().unwrap();
            stream.write_all(answer).unwrap();
            let fault = node.broken();
            assert!(fault.kind() == kind && fault.to_string().contains(words));
        }
        let mut newer = stranger(&node, b"bmltcp?\x09");
        newer.set_nonblocking(true).unwrap();
        let mut answer = [0; 8];
        node.until(|_| newer.read(&mut answer).is_ok());
        assert_eq!(&answer, b"bmltcp!\x02");
    });
}

#[test]
fn an_impossible_length_breaks_the_connection() {
    isolated(&[], || {
        let mut node = Node::new(&[]);
        for word in [0, 0x7fff_ffff, u32::MAX, 0x8000_0003] {
            let (mut stream, _) = node.raw_peer();
            let prefix = [0, word, 0].map(u32::to_le_bytes);
            stream.write_all(prefix.as_flattened()).unwrap();
            assert!(node.broken().to_string().contains("announced a frame"));
        }
    });
}

#[test]
fn a_stream_may_be_cut_anywhere_and_a_cut_frame_is_never_delivered() {
    isolated(&[], || {
        let payload: Vec<u8> = (0..40).collect();
        let bytes = [
            plain(b"one"),
            framed(Class::Bulk, &[9; 24], &payload),
            plain(b"two"),
        ]
        .concat();
        let mut node = Node::new(&[]);
        let (mut stream, _) = node.raw_peer();
        for size in 1..bytes.len() {
            for piece in bytes.chunks(size) {
                stream.write_all(piece).unwrap();
                assert!(node.wakes(Duration::from_secs(60)));
                node.poll();
            }
            node.until(|seen| seen.frames.len() == 2);
            assert_eq!(std::mem::take(&mut node.seen.frames), [b"one", b"two"]);
            assert_eq!(std::mem::take(&mut node.seen.bulk), payload);
        }
        stream.write_all(&plain(b"three")[..14]).unwrap();
        drop(stream);
        assert_eq!(node.broken().kind(), FaultKind::Closed);
        assert!(node.seen.frames.is_empty() && node.seen.pieces > 0);
    });
}

#[test]
fn only_a_close_looks_orderly() {
    isolated(&[], || {
        let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
        let to = b.socket();
        let (conn, _) = a.connect(&mut b, to);
        assert_eq!(a.module.host_answers(conn), Some(true));
        a.module.abort(conn);
        assert_eq!(b.broken().kind(), FaultKind::Failed);
        let (conn, _) = a.connect(&mut b, to);
        a.module.close(conn);
        assert_eq!(b.broken().kind(), FaultKind::Closed);
    });
}
