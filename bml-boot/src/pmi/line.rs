//! PMI-1's text: lines of `name=value` fields, and how bytes are spelt in a value.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::{Error, ErrorKind, MAX_CONTRIBUTION};

const MAX_LINE: usize = 64 << 10;
pub(crate) const MAX_ENCODED: usize = (4 * MAX_CONTRIBUTION).div_ceil(3);

/// Removes the first line from `buffer`, once all of it is there.
pub(crate) fn take(buffer: &mut Vec<u8>) -> Result<Option<String>, Error> {
    match buffer.iter().position(|byte| *byte == b'\n') {
        Some(end) => {
            let line = String::from_utf8_lossy(&buffer[..end]).into_owned();
            buffer.drain(..=end);
            Ok(Some(line))
        }
        None if buffer.len() > MAX_LINE => Err(broken(&format!("a line of over {MAX_LINE} bytes"))),
        None => Ok(None),
    }
}

/// A successful reply. Errors never quote a whole line, since values hold secrets.
pub(crate) struct Reply(String);

impl Reply {
    pub fn parse(line: String, command: &str) -> Result<Self, Error> {
        let reply = Self(line);
        let found = reply.field("cmd")?;
        if found != command {
            return Err(broken(&format!("\"{found:.40}\" instead of {command}")));
        }
        match reply.field("rc") {
            Ok(code) if code != "0" => {
                let why = reply.message().unwrap_or("no reason given");
                Err(broken(&format!(
                    "{command} with error {code:.12} ({why:.200})"
                )))
            }
            _ => Ok(reply),
        }
    }

    pub fn field(&self, name: &str) -> Result<&str, Error> {
        let mut fields = self.0.split_ascii_whitespace();
        fields
            .find_map(|field| field.strip_prefix(name)?.strip_prefix('='))
            .ok_or_else(|| broken(&format!("a reply without {name}")))
    }

    /// The text of `msg`, which may hold spaces and so runs up to the next field that PMI-1 has.
    fn message(&self) -> Option<&str> {
        let (_, text) = self.0.split_once(" msg=")?;
        let ends = [
            " rc=",
            " value=",
            " kvsname=",
            " pmi_version=",
            " pmi_subversion=",
        ];
        let end = ends.iter().filter_map(|field| text.find(field)).min();
        Some(text[..end.unwrap_or(text.len())].trim()).filter(|text| !text.is_empty())
    }

    pub fn number(&self, name: &str) -> Result<usize, Error> {
        self.field(name)?
            .parse()
            .map_err(|_| broken(&format!("a {name} that is not a number")))
    }
}

/// The request that ends the job. Hydra reads a value up to a space, and a request up to 1024 bytes.
pub(crate) fn abort(status: u8, reason: &str) -> String {
    let is_safe = |c: &char| c.is_ascii_graphic() && !"=\\".contains(*c);
    let spelt = (reason.chars().take(400)).map(|c| Some(c).filter(is_safe).unwrap_or('_'));
    let message = String::from_iter(spelt);
    format!("cmd=abort exitcode={status} message=bml:_{message}\n")
}

/// `LENGTH:BASE64`, to be cut into values. The length tells a reader when it has them all, and
/// shows up a launcher that silently shortened one.
pub(crate) fn encode(bytes: &[u8]) -> String {
    let text = URL_SAFE_NO_PAD.encode(bytes);
    format!("{}:{text}", text.len())
}

/// Splits a contribution's first value into the length of all its text, and the start of that.
pub(crate) fn split_length(value: &str) -> Result<(usize, &str), Error> {
    value
        .split_once(':')
        .and_then(|(length, text)| Some((length.parse().ok()?, text)))
        .filter(|(length, _)| *length <= MAX_ENCODED)
        .ok_or_else(damaged)
}

pub(crate) fn decode(text: &str) -> Result<Vec<u8>, Error> {
    URL_SAFE_NO_PAD.decode(text).map_err(|_| damaged())
}

pub(crate) fn damaged() -> Error {
    broken("a value that no rank stored")
}

pub(crate) fn broken(what: &str) -> Error {
    Error::new(
        ErrorKind::Launcher,
        format!("the launcher's PMI service sent {what}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn golden_values() {
        assert_eq!(encode(b""), "0:");
        assert_eq!(encode(b"\xff\xff= \n"), "7:__89IAo");
        assert_eq!(split_length("7:__89"), Ok((7, "__89")));
        assert_eq!(decode("__89IAo").unwrap(), b"\xff\xff= \n");
    }

    #[test]
    fn a_message_keeps_its_spaces() {
        for fields in [
            "rc=-1 msg=no key k=1 here",
            "rc=-1 msg=no key k=1 here value=hush",
            "msg=no key k=1 here rc=-1",
        ] {
            let error = Reply::parse(format!("cmd=get_result {fields}"), "get_result");
            let error = error.err().unwrap().to_string();
            assert!(error.ends_with("error -1 (no key k=1 here)"), "{error}");
        }
    }

    #[test]
    fn an_abort_is_one_short_line() {
        assert_eq!(
            abort(2, "a b=\n"),
            "cmd=abort exitcode=2 message=bml:_a_b__\n"
        );
        assert!(abort(1, &"é".repeat(2000)).len() < 1024);
    }

    #[test]
    fn bad_replies_are_errors_that_keep_values_secret() {
        for line in [
            "",
            "hush",
            "cmd=other value=hush",
            "cmd=get_result rc=-1 value=hush",
        ] {
            let error = Reply::parse(line.into(), "get_result").err().unwrap();
            assert!(!error.to_string().contains("hush"), "{error}");
        }
        for value in ["", "x:y", "-1:", "99999999999:"] {
            assert!(split_length(value).is_err(), "{value}");
        }
        assert!(take(&mut vec![b'x'; MAX_LINE + 1]).is_err());
    }
}
