//! When to ask for a token, and what to hand out meanwhile.

use std::time::{Duration, SystemTime};

use super::token::Token;

/// Each client asks again 10 s after a failure. This keeps several of them from adding up.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(5);
const EXPIRED: &str = "the token had expired when it arrived; is this machine's clock right?";

#[derive(Default)]
pub(super) struct Cache {
    token: Option<Token>,
    /// Why the last request gave no token.
    failure: String,
    /// When the last request ended, and how long after that the next one is due.
    last_request: Option<(SystemTime, Duration)>,
}

impl Cache {
    pub fn should_ask(&self, now: SystemTime) -> bool {
        // An error means that the clock was set back.
        self.last_request.is_none_or(|(ended, pause)| now.duration_since(ended).ok().is_none_or(|gone| gone >= pause))
    }

    /// A token is handed out for half of its life. librdkafka asks again when a fifth is left of the life that it was
    /// given, so each client then finds a newer one.
    pub fn note(&mut self, answer: Result<Token, String>, now: SystemTime) {
        let answer = answer.and_then(|token| match token.expires.duration_since(now) {
            Ok(life) => Ok((token, life)),
            Err(_) => Err(EXPIRED.into()),
        });
        match answer {
            Ok((token, life)) => {
                self.token = Some(token);
                self.failure = EXPIRED.into();
                self.last_request = Some((now, life / 2));
            }
            Err(failure) => {
                self.failure = failure;
                self.last_request = Some((now, PAUSE_AFTER_FAILURE));
            }
        }
    }

    /// Brings the renewal forward, to when it would come after a failure.
    pub fn doubt_token(&mut self) {
        if let Some((_, pause)) = &mut self.last_request {
            *pause = PAUSE_AFTER_FAILURE.min(*pause);
        }
    }

    /// The newest token while it lasts, even if its renewal has failed.
    pub fn token(&self, now: SystemTime) -> Result<Token, String> {
        self.token.clone().filter(|token| token.expires > now).ok_or_else(|| self.failure.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn lasting_until(seconds: u64) -> Result<Token, String> {
        Ok(Token { value: "token".into(), principal: "user".into(), expires: at(seconds) })
    }

    fn expiry(cache: &Cache, now: u64) -> Result<SystemTime, String> {
        cache.token(at(now)).map(|token| token.expires)
    }

    #[test]
    fn a_token_is_shared_for_half_of_its_life() {
        let mut cache = Cache::default();
        assert!(cache.should_ask(at(100)));
        cache.note(lasting_until(200), at(100));
        assert_eq!([99, 100, 149, 150].map(|now| cache.should_ask(at(now))), [true, false, false, true]);
    }

    #[test]
    fn a_failed_renewal_pauses_the_asking_and_leaves_the_old_token_in_use() {
        let mut cache = Cache::default();
        cache.note(lasting_until(200), at(100));
        cache.note(Err("down".into()), at(180));
        assert_eq!([184, 185].map(|now| cache.should_ask(at(now))), [false, true]);
        assert_eq!(expiry(&cache, 199), Ok(at(200)));
        assert_eq!(expiry(&cache, 200), Err("down".into()));
    }

    #[test]
    fn a_token_that_arrives_expired_is_a_failure() {
        let mut cache = Cache::default();
        cache.note(lasting_until(99), at(100));
        assert_eq!(expiry(&cache, 100), Err(EXPIRED.into()));
        assert!(!cache.should_ask(at(101)));
    }
}
