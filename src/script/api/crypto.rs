//! `crypto`: hashes, HMAC, AES and random values. All take and give raw bytes.

use aws_lc_rs::cipher::{
    self, DecryptionContext, EncryptionContext, PaddedBlockDecryptingKey, PaddedBlockEncryptingKey,
    UnboundCipherKey,
};
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::{aead, constant_time, digest, hmac};
use md5::{Digest, Md5};
use mlua::BString;

use super::text::Text;
use super::{Library, error};

const MAX_RANDOM_BYTES: usize = 1024;

pub(super) fn install(crypto: &Library) -> mlua::Result<()> {
    crypto.add("hash", |lua, _, (name, data): (Text, Text)| {
        if name.bytes() == b"md5" {
            return lua.create_string(Md5::digest(data.bytes()));
        }
        lua.create_string(digest::digest(sha(&name)?.digest_algorithm(), data.bytes()))
    })?;
    crypto.add("hmac", |lua, _, (name, key, data): (Text, Text, Text)| {
        if key.bytes().is_empty() {
            return Err(error("the key is empty"));
        }
        lua.create_string(hmac::sign(
            &hmac::Key::new(sha(&name)?, key.bytes()),
            data.bytes(),
        ))
    })?;
    crypto.add("equals", |_, _, (a, b): (Text, Text)| {
        Ok(constant_time::verify_slices_are_equal(a.bytes(), b.bytes()).is_ok())
    })?;
    crypto.add("random_bytes", |lua, _, count: usize| {
        if count > MAX_RANDOM_BYTES {
            return Err(error(format!("ask for at most {MAX_RANDOM_BYTES} bytes")));
        }
        let mut bytes = vec![0; count];
        aws_lc_rs::rand::fill(&mut bytes).map_err(error)?;
        lua.create_string(bytes)
    })?;
    crypto.add("uuid", |_, _, ()| Ok(uuid::Uuid::new_v4().to_string()))?;
    crypto.add(
        "encrypt",
        |_, _, (mode, key, data, iv): (Text, Text, Text, Option<Text>)| {
            let encrypted = Aes::new(&mode, &key, iv.as_ref())?.encrypt(data.bytes().to_vec());
            encrypted
                .map(BString::from)
                .map_err(|_| error("the IV must be 12 bytes for aes-gcm, and 16 for aes-cbc"))
        },
    )?;
    crypto.add(
        "decrypt",
        |_, _, (mode, key, data, iv): (Text, Text, Text, Option<Text>)| {
            let decrypted = Aes::new(&mode, &key, iv.as_ref())?.decrypt(data.bytes().to_vec());
            Ok(decrypted.ok().map(BString::from))
        },
    )
}

fn sha(name: &Text) -> mlua::Result<hmac::Algorithm> {
    match name.bytes() {
        b"sha1" => Ok(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY),
        b"sha256" => Ok(hmac::HMAC_SHA256),
        b"sha384" => Ok(hmac::HMAC_SHA384),
        b"sha512" => Ok(hmac::HMAC_SHA512),
        _ => Err(error(
            "the hash is sha1, sha256, sha384 or sha512, or md5 outside HMAC",
        )),
    }
}

/// The modes of Java's `AES/GCM/NoPadding`, `AES/CBC/PKCS5Padding` and `AES/ECB/PKCS5Padding`, with their IV.
enum Aes<'a> {
    Gcm(aead::LessSafeKey, &'a [u8]),
    Cbc(UnboundCipherKey, &'a [u8]),
    Ecb(UnboundCipherKey),
}

impl<'a> Aes<'a> {
    fn new(mode: &Text, key: &Text, iv: Option<&'a Text>) -> mlua::Result<Self> {
        let key = key.bytes();
        let (block, gcm) = match key.len() {
            16 => (&cipher::AES_128, &aead::AES_128_GCM),
            24 => (&cipher::AES_192, &aead::AES_192_GCM),
            32 => (&cipher::AES_256, &aead::AES_256_GCM),
            _ => return Err(error("an AES key is 16, 24 or 32 bytes")),
        };
        let block_key = || UnboundCipherKey::new(block, key).map_err(error);
        match (mode.bytes(), iv.map(Text::bytes)) {
            (b"aes-gcm", Some(iv)) => {
                let key = aead::UnboundKey::new(gcm, key).map_err(error)?;
                Ok(Self::Gcm(aead::LessSafeKey::new(key), iv))
            }
            (b"aes-cbc", Some(iv)) => Ok(Self::Cbc(block_key()?, iv)),
            (b"aes-ecb", None) => Ok(Self::Ecb(block_key()?)),
            _ => Err(error(
                "the mode is aes-gcm or aes-cbc with an IV, or aes-ecb with none",
            )),
        }
    }

    fn encrypt(self, mut data: Vec<u8>) -> Result<Vec<u8>, Unspecified> {
        match self {
            Self::Gcm(key, iv) => {
                let nonce = aead::Nonce::try_assume_unique_for_key(iv)?;
                key.seal_in_place_append_tag(nonce, aead::Aad::empty(), &mut data)?;
            }
            Self::Cbc(key, iv) => {
                let context = EncryptionContext::Iv128(iv.try_into()?);
                PaddedBlockEncryptingKey::cbc_pkcs7(key)?.less_safe_encrypt(&mut data, context)?;
            }
            Self::Ecb(key) => {
                PaddedBlockEncryptingKey::ecb_pkcs7(key)?.encrypt(&mut data)?;
            }
        }
        Ok(data)
    }

    fn decrypt(self, mut data: Vec<u8>) -> Result<Vec<u8>, Unspecified> {
        if data.is_empty() {
            return Err(Unspecified);
        }
        let plain = match self {
            Self::Gcm(key, iv) => {
                let nonce = aead::Nonce::try_assume_unique_for_key(iv)?;
                key.open_in_place(nonce, aead::Aad::empty(), &mut data)?
            }
            Self::Cbc(key, iv) => PaddedBlockDecryptingKey::cbc_pkcs7(key)?
                .decrypt(&mut data, DecryptionContext::Iv128(iv.try_into()?))?,
            Self::Ecb(key) => PaddedBlockDecryptingKey::ecb_pkcs7(key)?
                .decrypt(&mut data, DecryptionContext::None)?,
        };
        Ok(plain.to_vec())
    }
}
