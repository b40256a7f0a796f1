//! Observes the machine and, through NVML, the GPU. It changes nothing, and none of it is required.

use model::cuda::Gpu;
use model::result::{Conditions, Machine};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};

/// The reasons for which a GPU is held down, each as a report names it. NVML also lists idleness
/// and clocks that someone has set, which do not count.
const THROTTLES: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::SW_POWER_CAP, "its power cap"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "a power brake"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_SLOWDOWN, "a hardware slowdown"),
];

/// Watches one GPU. Where NVML is missing, it sees nothing of it.
pub struct Monitor {
    nvml: Option<Nvml>,
    uuid: String,
}

impl Monitor {
    /// Prepares to read this GPU's clocks, heat and other users through NVML, which are recorded
    /// with each round. Where NVML is missing, those are simply unknown.
    pub fn new(gpu: &Gpu) -> Self {
        let nvml = Nvml::builder()
            .lib_path("libnvidia-ml.so.1".as_ref())
            .init()
            .ok();
        Self {
            nvml,
            uuid: gpu.uuid.clone(),
        }
    }

    /// NVML's handle of the GPU, if NVML is there and knows it.
    fn device(&self) -> Option<Device<'_>> {
        self.nvml.as_ref()?.device_by_uuid(self.uuid.as_str()).ok()
    }

    /// Describes this machine for a result: its system, its processor and its driver.
    pub fn machine(&self) -> Machine {
        let os = value_in_file("/etc/os-release", "PRETTY_NAME", '=');
        let cpu = value_in_file("/proc/cpuinfo", "model name", ':');
        Machine {
            os: os.unwrap_or("Linux".into()),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpu: cpu.unwrap_or(std::env::consts::ARCH.into()),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
            driver: self
                .nvml
                .as_ref()
                .and_then(|nvml| nvml.sys_driver_version().ok()),
        }
    }

    /// Begins a round's conditions with the number of other processes on the GPU. Call it while no
    /// worker exists: in a container, NVML's process ids cannot tell our workers from others.
    pub fn before_round(&self) -> Conditions {
        let other_processes = self.device().and_then(|device| {
            let drawing = device.running_graphics_processes_count().unwrap_or(0);
            Some(device.running_compute_processes_count().ok()? + drawing)
        });
        Conditions {
            other_processes,
            ..Conditions::default()
        }
    }

    /// Reads the GPU's clocks, heat and throttles, and keeps the round's worst in `conditions`.
    /// Call it straight after timing, before the GPU has idled.
    pub fn observe(&self, conditions: &mut Conditions) {
        let Some(device) = self.device() else { return };
        conditions.sm_mhz = lower(conditions.sm_mhz, device.clock_info(Clock::SM).ok());
        conditions.memory_mhz = lower(conditions.memory_mhz, device.clock_info(Clock::Memory).ok());
        let celsius = device.temperature(TemperatureSensor::Gpu).ok();
        conditions.celsius = conditions.celsius.max(celsius);
        let active = device
            .current_throttle_reasons()
            .unwrap_or(ThrottleReasons::NONE);
        for (reason, name) in THROTTLES {
            if active.contains(reason) && !conditions.throttled.iter().any(|known| known == name) {
                conditions.throttled.push(name.into());
            }
        }
    }
}

/// The lower of two readings, or the only one that there is.
fn lower(earlier: Option<u32>, now: Option<u32>) -> Option<u32> {
    match (earlier, now) {
        (Some(earlier), Some(now)) => Some(earlier.min(now)),
        _ => earlier.or(now),
    }
}

/// What follows `separator`, without quotes, on the first line of `file` that starts with `key`.
fn value_in_file(file: &str, key: &str, separator: char) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let line = text.lines().find(|line| line.starts_with(key))?;
    let (_, value) = line.split_once(separator)?;
    Some(value.trim().trim_matches('"').to_owned())
}
