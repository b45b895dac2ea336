variable "name" {}
variable "greeting" {}

resource "kubernetes_deployment_v1" "this" {
  metadata { name = var.name }
  spec {
    replicas = 1
    selector { match_labels = { "stackwire/workload" = var.name } }
    template {
      metadata {
        labels = { "app.kubernetes.io/name" = var.name, "stackwire/workload" = var.name }
      }
      spec {
        automount_service_account_token  = false
        termination_grace_period_seconds = 0
        security_context {
          seccomp_profile { type = "RuntimeDefault" }
        }
        container {
          name    = var.name
          image   = "busybox:stable"
          command = ["sh", "-c", "echo \"$GREETING\" > /tmp/index.html && exec httpd -f -p 8080 -h /tmp"]
          env {
            name  = "GREETING"
            value = var.greeting
          }
          port {
            name           = "http"
            container_port = 8080
          }
          readiness_probe {
            period_seconds = 1
            tcp_socket { port = "http" }
          }
          security_context {
            allow_privilege_escalation = false
            capabilities { drop = ["NET_RAW"] }
          }
        }
      }
    }
  }
}

output "result" { value = kubernetes_deployment_v1.this.spec[0].selector[0].match_labels["stackwire/workload"] }
