//! Keeps credentials out of what code receives, should a tool or server echo one.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::json::{Json, Kind};

const MASK: &str = "[redacted]";
const URL_RESERVED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The spellings of a tool's credentials, longest first.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        let quoted = Json::of(secret);
        let escaped = &quoted.as_str()[1..quoted.as_str().len() - 1];
        for spelling in [
            secret.to_owned(),
            escaped.to_owned(),
            escaped.replace('/', "\\/"),
            utf8_percent_encode(secret, URL_RESERVED).to_string(),
            url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        ] {
            if !spelling.is_empty() && !self.0.contains(&spelling) {
                self.0.push(spelling);
            }
        }
        self.0.sort_by_key(|spelling| std::cmp::Reverse(spelling.len()));
    }

    /// The length of the longest spelling.
    pub fn longest(&self) -> usize {
        self.0.first().map_or(0, String::len)
    }

    fn occur_in(&self, text: &str) -> bool {
        self.0.iter().any(|secret| text.contains(secret))
    }

    pub fn mask_text(&self, mut text: String) -> String {
        for secret in &self.0 {
            if text.contains(secret) {
                text = text.replace(secret, MASK);
            }
        }
        text
    }

    pub fn mask_bytes(&self, bytes: &[u8]) -> Vec<u8> {
        let mut masked = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            masked.extend(self.mask_text(chunk.valid().to_owned()).bytes());
            masked.extend(chunk.invalid());
        }
        masked
    }

    /// Masks within strings, however they are escaped, and leaves every other byte as it was.
    pub fn mask_json(&self, json: Json) -> Json {
        if self.0.is_empty() {
            return json;
        }
        json.rewrite(|token| {
            let text = Some(token.text()).filter(|text| self.occur_in(text))?;
            let is_value = !matches!(token.kind, Kind::Open | Kind::Close);
            is_value.then(|| Json::of(&self.mask_text(text.into_owned())).as_str().to_owned())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn secrets(secret: &str) -> Secrets {
        let mut secrets = Secrets::default();
        secrets.add(secret);
        secrets
    }

    #[test]
    fn escaped_spellings_are_masked_and_the_rest_stays_exact() {
        let text = r#"{"a": "x k\u002fy+1 x", "k\/y+1": 2.0, "n": 123456789012345678901, "u": "k%2Fy%2B1"}"#;
        assert_eq!(
            secrets("k/y+1").mask_json(Json::parse(text.as_bytes()).unwrap()).as_str(),
            r#"{"a": "x [redacted] x", "[redacted]": 2.0, "n": 123456789012345678901, "u": "[redacted]"}"#
        );
    }

    #[test]
    fn binary_data_is_masked() {
        assert_eq!(secrets("token").mask_bytes(b"\xfftoken\xfe"), b"\xff[redacted]\xfe");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(6),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn no_string_keeps_a_secret(secret in "[!-~]{8,20}", before in ".*", after in ".*") {
            let json = Json::of(&[format!("{before}{secret}{after}")]);
            let [masked]: [String; 1] = secrets(&secret).mask_json(json).to().unwrap();
            prop_assert!(!masked.contains(&secret) && masked.contains(MASK));
        }
    }
}
