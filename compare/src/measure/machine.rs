//! Observes the machine and, through NVML, the GPU. It changes nothing, and none of it is required.

use model::cuda::Gpu;
use model::result::{Conditions, Machine};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::{Device, Nvml};

/// An idle GPU and one with clocks that someone has set are not being held down.
const THROTTLES: [(ThrottleReasons, &str); 5] = [
    (ThrottleReasons::SW_POWER_CAP, "its power cap"),
    (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, "a power brake"),
    (ThrottleReasons::SW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_THERMAL_SLOWDOWN, "heat"),
    (ThrottleReasons::HW_SLOWDOWN, "a hardware slowdown"),
];

pub struct Monitor {
    nvml: Option<Nvml>,
    uuid: String,
}

impl Monitor {
    pub fn new(gpu: &Gpu) -> Self {
        let nvml = Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().ok();
        Self { nvml, uuid: gpu.uuid.clone() }
    }

    fn device(&self) -> Option<Device<'_>> {
        self.nvml.as_ref()?.device_by_uuid(self.uuid.as_str()).ok()
    }

    pub fn machine(&self) -> Machine {
        let field = |file: &str, key: &str, separator: char| {
            let text = std::fs::read_to_string(file).ok()?;
            let value = text.lines().find(|line| line.starts_with(key))?.split_once(separator)?.1;
            Some(value.trim().trim_matches('"').to_owned())
        };
        let system = rustix::system::uname();
        Machine {
            os: field("/etc/os-release", "PRETTY_NAME", '=').unwrap_or("Linux".into()),
            kernel: system.release().to_string_lossy().into(),
            cpu: field("/proc/cpuinfo", "model name", ':').unwrap_or(std::env::consts::ARCH.into()),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
            driver: self.nvml.as_ref().and_then(|nvml| nvml.sys_driver_version().ok()),
        }
    }

    /// Asked while no worker exists, since in a container NVML's process numbers are not ours.
    pub fn before_round(&self) -> Conditions {
        let others = self.device().and_then(|device| {
            let drawing = device.running_graphics_processes_count().unwrap_or(0);
            Some(device.running_compute_processes_count().ok()? + drawing)
        });
        Conditions { other_processes: others, ..Conditions::default() }
    }

    /// Asked straight after turns, before the GPU has idled. Keeps the round's worst.
    pub fn observe(&self, conditions: &mut Conditions) {
        let Some(device) = self.device() else { return };
        let lowest = |seen: Option<u32>, clock| seen.into_iter().chain(device.clock_info(clock).ok()).min();
        conditions.sm_mhz = lowest(conditions.sm_mhz, Clock::SM);
        conditions.memory_mhz = lowest(conditions.memory_mhz, Clock::Memory);
        conditions.celsius = conditions.celsius.max(device.temperature(TemperatureSensor::Gpu).ok());
        let active = device.current_throttle_reasons().unwrap_or(ThrottleReasons::NONE);
        for (reason, name) in THROTTLES {
            if active.contains(reason) && !conditions.throttled.iter().any(|known| known == name) {
                conditions.throttled.push(name.into());
            }
        }
    }
}
