use std::os::unix::fs::symlink;

use mca_params::ErrorKind;

use crate::support::*;

const SITE: [&str; 8] = [
    "bml_peer_timeout=90s",
    "btl=openib,tcp,self",
    "btl_openib_receive_queues=P,128,256:S,65536,64",
    "btl_openib_warn_if_finalize_fail=true",
    "btl_sm_backing_directory=/scratch/shm",
    "btl_tcp_eager_limit=32768",
    "btl_tcp_if_include=eth0,10.1.0.0/16",
    "btl_tcp_port_min_v4=20000",
];

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(unit).collect()
}

/// `text` as editors save it, with its lines where they were.
fn as_saved(text: &str) -> Vec<(&'static str, Vec<u8>)> {
    let windows = text.replace('\n', "\r\n");
    let marked = format!("\u{feff}{windows}");
    vec![
        ("clean", text.into()),
        ("no final newline", text.trim_end().into()),
        ("CRLF", windows.clone().into()),
        ("CRLF twice converted", text.replace('\n', "\r\r\n").into()),
        ("CR", text.replace('\n', "\r").into()),
        ("end-of-file mark", format!("{windows}\x1a").into()),
        ("tabs", text.replace(' ', "\t").into()),
        ("byte-order mark", marked.clone().into()),
        (
            "a mark on each line",
            text.replace('\n', "\n\u{feff}").into(),
        ),
        ("UTF-16LE", utf16(&marked, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&marked, u16::to_be_bytes)),
        ("Latin-1", [b"# R\xe9seau \x85 ", text.as_bytes()].concat()),
    ]
}

#[test]
fn files_give_the_same_values_and_lines_however_they_are_saved() {
    for (name, text, line) in [
        ("a.conf", SITE_CONF, 5),
        ("a.TOML", SITE_TOML, 9),
        ("a.toml.txt", SITE_TOML, 9),
    ] {
        for (how, bytes) in as_saved(text) {
            let params = mca_params::parse_bytes(name, &bytes)
                .unwrap_or_else(|error| panic!("{how}: {error}"));
            assert_eq!(
                params.source(&PORT).to_string(),
                format!("{name}:{line}"),
                "{how}"
            );
            assert_eq!(settings(Ok(params)), SITE, "{name}: {how}");
        }
    }
}

#[test]
fn an_empty_file_sets_nothing() {
    for text in ["", "\n", "\u{feff}", "# comment"] {
        assert!(settings(conf(text)).is_empty() && settings(toml(text)).is_empty());
    }
    assert!(settings(Host::new().builder(&[]).tune("/dev/null").load()).is_empty());
}

#[test]
fn other_encodings_are_refused_with_the_remedy() {
    let text = "btl = 'tcp'\nbtl_sm_backing_directory = '/tmp'";
    let marked = format!("\u{feff}{text}");
    let utf32 = |unit: fn(u32) -> [u8; 4]| marked.chars().flat_map(|c| unit(c.into())).collect();
    let second_line = |line: &[u8]| [b"btl = 'tcp'\n", line].concat();
    let mut truncated = utf16(&format!("{marked}\r"), u16::to_le_bytes);
    truncated.pop();
    for (bytes, line) in [
        (utf16(text, u16::to_le_bytes), 1),
        (utf16(text, u16::to_be_bytes), 1),
        (utf32(u32::to_le_bytes), 1),
        (utf32(u32::to_be_bytes), 1),
        (truncated, 2),
        (second_line(&utf16(&marked, u16::to_le_bytes)), 2),
        (second_line(b"btl_sm_backing_directory = '/\xe9t\xe9'"), 2),
        // Windows-1252's quotes, no-break space and dash.
        (second_line(b"btl_tcp_if_include = \x93eth0\x94"), 2),
        (second_line(b"btl_tcp_if_include\xa0= 'eth0'"), 2),
        (second_line(b"\x96mca btl_tcp_if_include eth0"), 2),
    ] {
        for name in ["a.conf", "a.toml"] {
            assert_refused(
                mca_params::parse_bytes(name, &bytes),
                &[&format!("{name}:{line}"), "save the file as UTF-8"],
            );
        }
    }
}

#[test]
fn an_accent_in_a_comment_is_not_blamed_for_another_mistake() {
    assert_refused(conf(b"btl tcp # r\xe9seau"), &["expected name = value"]);
}

#[test]
fn a_named_file_must_be_readable() {
    let host = Host::new();
    host.write("folder/file", "");
    symlink("loop", host.path("loop")).unwrap();
    for (name, cause) in [
        ("missing.conf", "No such file"),
        ("folder", "is a folder"),
        ("loop", "symbolic links"),
    ] {
        let error = host.builder(&[]).tune(host.path(name)).load().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::File);
        assert_mentions(&error.to_string(), &[name, cause]);
    }
}

#[test]
fn a_usual_file_that_exists_must_be_readable() {
    let host = Host::new();
    host.write("etc/mca-params.conf", "");
    symlink("unmounted", host.path("etc/mca-params-override.conf")).unwrap();
    assert_refused(
        host.builder(&[]).load(),
        &["mca-params-override.conf", "No such file"],
    );
}
