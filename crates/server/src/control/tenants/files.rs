//! Reads the tenants file and the token files, at the start and whenever they change.
//!
//! At the start any mistake stops the server. Later each file stands alone: a broken file keeps what
//! was last read from it, and so cannot keep a token in another file from being revoked.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use s3diode_config::tenants::{DEFAULT_TENANT, TenantSpec, TenantsFile};
use s3diode_engine::served::Host;
use s3diode_types::{Context, Digest, Error, Result};

use super::table::Tenants;
use super::tenant::{Bounds, Tenant};
use super::token::Token;
use crate::control::settings::Settings;
use crate::control::watch::{self, Watch};

/// The files behind [`Tenants`], with what was last read from each.
#[derive(Debug)]
pub struct TenantFiles {
    tenants: Arc<Tenants>,
    default_token_file: PathBuf,
    tenants_file: Option<(Reader, Watch)>,
    /// The tenants of the tenants file.
    bounds: Vec<Arc<Bounds>>,
    token_files: BTreeMap<PathBuf, TokenFile>,
}

#[derive(Debug)]
struct TokenFile {
    watch: Watch,
    /// It is `None` until the file has been read without an error.
    tokens: Option<Vec<Token>>,
}

/// Reads the tenants file, and checks it against the server's flags.
#[derive(Debug)]
struct Reader {
    path: PathBuf,
    host: Arc<Host>,
    interpreters: Vec<String>,
}

struct Contents {
    bounds: Vec<Arc<Bounds>>,
    schema_files: Vec<PathBuf>,
}

impl TenantFiles {
    /// Reads every file for the first time.
    pub fn read(settings: &Settings, host: &Arc<Host>) -> Result<Self> {
        let mut files = Self {
            tenants: Arc::default(),
            default_token_file: settings.token_file.clone(),
            tenants_file: None,
            bounds: Vec::new(),
            token_files: BTreeMap::new(),
        };
        let token_file = TokenFile::read(&settings.token_file)?;
        files
            .token_files
            .insert(settings.token_file.clone(), token_file);
        if let Some(path) = &settings.tenants {
            let names = settings.interpreters.iter().map(|(name, _)| name.clone());
            let reader = Reader {
                path: path.clone(),
                host: host.clone(),
                interpreters: names.collect(),
            };
            let mut watch = Watch::before_reading(path, Vec::new());
            let contents = reader.read()?;
            watch.set_others(contents.schema_files);
            files.bounds = contents.bounds;
            files.tenants_file = Some((reader, watch));
        }
        for bounds in &files.bounds {
            let path = &bounds.spec.token_file;
            let token_file = TokenFile::read(&path.value).map_err(|error| path.locate(error))?;
            files.token_files.insert(path.value.clone(), token_file);
        }
        let tenants = files.as_read();
        if let Some((first, second)) = first_pair_that_shares_a_token(&tenants) {
            return Err(shared_token(&tenants[second], &tenants[first]));
        }
        files.tenants.replace(tenants);
        Ok(files)
    }

    pub fn tenants(&self) -> Arc<Tenants> {
        self.tenants.clone()
    }

    /// Reads the files that have changed, and puts their contents in force. It blocks.
    pub fn reload(&mut self) {
        let mut reloaded = Vec::new();
        if let Some((reader, watch)) = &mut self.tenants_file
            && let Some(contents) = watch.poll(|| reader.read())
        {
            watch.set_others(contents.schema_files);
            reloaded.push(reader.path.clone());
            self.bounds = contents.bounds;
            self.watch_the_current_token_files();
        }
        for (path, file) in &mut self.token_files {
            if let Some(tokens) = file.watch.poll(|| Token::read_all(path)) {
                file.tokens = Some(tokens);
                reloaded.push(path.clone());
            }
        }
        if reloaded.is_empty() {
            return;
        }

        let mut tenants = self.as_read();
        let refused = self.take_back_shared_tokens(&mut tenants);
        self.tenants.replace(tenants);
        for path in reloaded {
            if !refused.contains(&path) {
                watch::log_reloaded(&path);
            }
        }
    }

    fn watch_the_current_token_files(&mut self) {
        let mut paths = vec![self.default_token_file.clone()];
        for bounds in &self.bounds {
            paths.push(bounds.spec.token_file.value.clone());
        }
        self.token_files.retain(|path, _| paths.contains(path));
        for path in paths {
            let unread = TokenFile {
                watch: Watch::unread(&path),
                tokens: None,
            };
            self.token_files.entry(path).or_insert(unread);
        }
    }

    /// The tenants as the files describe them. They may share tokens.
    fn as_read(&self) -> Vec<Tenant> {
        let mut tenants = vec![self.tenant_as_read(DEFAULT_TENANT, None)];
        for bounds in &self.bounds {
            tenants.push(self.tenant_as_read(&bounds.spec.name, Some(bounds.clone())));
        }
        tenants
    }

    fn tenant_as_read(&self, name: &str, bounds: Option<Arc<Bounds>>) -> Tenant {
        let mut tenant = Tenant {
            name: name.to_owned(),
            tokens: Vec::new(),
            bounds,
        };
        let file = self.token_files.get(self.token_file_of(&tenant));
        tenant.tokens = match file.and_then(|file| file.tokens.as_ref()) {
            Some(tokens) => tokens.clone(),
            None => self.tokens_in_force(name),
        };
        tenant
    }

    fn token_file_of<'a>(&'a self, tenant: &'a Tenant) -> &'a Path {
        match &tenant.bounds {
            Some(bounds) => &bounds.spec.token_file.value,
            None => &self.default_token_file,
        }
    }

    fn tokens_in_force(&self, name: &str) -> Vec<Token> {
        match self.tenants.named(name) {
            Some(tenant) => tenant.tokens.clone(),
            None => Vec::new(),
        }
    }

    /// Gives each tenant that has gained another's token the tokens that it has now, and returns the
    /// token files of those tenants. The loop ends, because no two tenants in force share a token.
    fn take_back_shared_tokens(&self, tenants: &mut [Tenant]) -> Vec<PathBuf> {
        let mut refused = Vec::new();
        while let Some((first, second)) = first_pair_that_shares_a_token(tenants) {
            let mut gainer = second;
            let mut other = first;
            if !self.has_gained_a_token_of(&tenants[second], &tenants[first]) {
                gainer = first;
                other = second;
            }
            let path = self.token_file_of(&tenants[gainer]).to_owned();
            watch::log_failure(&path, &shared_token(&tenants[gainer], &tenants[other]));
            refused.push(path);
            tenants[gainer].tokens = self.tokens_in_force(&tenants[gainer].name);
        }
        refused
    }

    /// Whether `tenant` shares a token with `other` that is not yet in force for `tenant`.
    fn has_gained_a_token_of(&self, tenant: &Tenant, other: &Tenant) -> bool {
        let in_force = self.tokens_in_force(&tenant.name);
        for token in &tenant.tokens {
            if is_among(token, &other.tokens) && !is_among(token, &in_force) {
                return true;
            }
        }
        false
    }
}

impl TokenFile {
    fn read(path: &Path) -> Result<Self> {
        let watch = Watch::before_reading(path, Vec::new());
        let tokens = Some(Token::read_all(path)?);
        Ok(Self { watch, tokens })
    }
}

impl Reader {
    fn read(&self) -> Result<Contents> {
        let file = TenantsFile::load(&self.path, self.host.max_limits())?;
        for path in file.schema_files.iter().chain([&self.path]) {
            self.host
                .check_out_of_reach(path)
                .context(|| format!("cannot use {}", path.display()))?;
        }
        let mut bounds = Vec::new();
        for spec in file.tenants {
            self.check(&spec)?;
            let grants = self.host.grants(&spec)?;
            bounds.push(Arc::new(Bounds { spec, grants }));
        }
        Ok(Contents {
            bounds,
            schema_files: file.schema_files,
        })
    }

    fn check(&self, spec: &TenantSpec) -> Result<()> {
        let token_file = &spec.token_file;
        self.host
            .check_out_of_reach(&token_file.value)
            .map_err(|error| token_file.locate(error))?;
        for name in &spec.interpreters {
            if !self.interpreters.contains(&name.value) {
                let message = format!("this server has no interpreter {:.80}", name.value);
                let error = Error::invalid(message).help("use a name of --interpreter");
                return Err(name.locate(error));
            }
        }
        Ok(())
    }
}

fn is_among(token: &Token, tokens: &[Token]) -> bool {
    tokens.iter().any(|other| other.hash == token.hash)
}

/// The indices of two tenants that have the same token, the lower index first.
fn first_pair_that_shares_a_token(tenants: &[Tenant]) -> Option<(usize, usize)> {
    let mut holders: HashMap<Digest, usize> = HashMap::new();
    for (index, tenant) in tenants.iter().enumerate() {
        for token in &tenant.tokens {
            let holder = *holders.entry(token.hash).or_insert(index);
            if holder != index {
                return Some((holder, index));
            }
        }
    }
    None
}

fn shared_token(tenant: &Tenant, other: &Tenant) -> Error {
    let message = format!(
        "the tenants {} and {} have the same token",
        tenant.name, other.name
    );
    let error = Error::invalid(message).help("give each tenant a token of its own");
    match &tenant.bounds {
        Some(bounds) => bounds.spec.token_file.locate(error),
        None => error,
    }
}
